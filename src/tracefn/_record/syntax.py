"""Answers questions about the user's source code, without running any of it.

JAX says nothing of a cached call, and compiled code has no frame. So sampling, the stale checks and
the profile all read the source to tell what a line calls, and which loop repeats it.
"""

import ast
import collections
import inspect
import re
import types
from collections.abc import Callable, Iterable, Mapping, Sequence

from .._objects.classify import intercepts_lookups
from .._objects.keys import is_array
from .._objects.source.call_nodes import nodes_in
from .._objects.source.lines import SourceLine

Lookup = Callable[[str], object]
"""A function that gives the value of a variable by its name, or None if that is not known."""

LOOP_STATEMENTS = (ast.For, ast.While)
LOOPS = (*LOOP_STATEMENTS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CELLS_SEARCHED = 500


def statements_in(source: str) -> list[ast.stmt]:
    """The top-level statements of some Python. There are none if it is not valid."""
    nodes = nodes_in(source)
    return nodes[0].body if nodes and isinstance(nodes[0], ast.Module) else []


def enclosing_nodes(line: SourceLine) -> list[ast.stmt | ast.expr]:
    """The statements and expressions that span a line, outermost first, within its function."""
    found: list[ast.stmt | ast.expr] = []
    pending = collections.deque[ast.AST](statements_in(line.source))
    while pending:
        node = pending.popleft()
        if isinstance(node, ast.stmt | ast.expr):
            if not spans(node, node, line):
                continue
            found = [node] if isinstance(node, ast.FunctionDef) else [*found, node]
        pending += ast.iter_child_nodes(node)
    return found


def spans(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr, line: SourceLine) -> bool:
    """Whether a line lies between the start of `first` and the end of `last`."""
    return first.lineno <= line.number <= (last.end_lineno or last.lineno)


def is_in_a_loop(line: SourceLine, kinds: tuple[type[ast.AST], ...] = LOOPS) -> bool:
    """Whether a loop in the line's own function repeats the line."""
    return any(isinstance(node, kinds) for node in enclosing_nodes(line))


def called_name(call: ast.Call) -> str:
    """The last part of a callee's name: `step` for `model.step(x)`."""
    return ast.unparse(call.func).rpartition(".")[2]


def root_variable(node: ast.AST) -> str:
    """The variable at the start of a path: `a` for `a.b[0]`. Empty if it starts otherwise."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def constant_path(node: ast.AST) -> tuple[str, ...]:
    """The steps of a variable with constant attributes and items. Empty for any other node.

    `cfg.opts["lr"]` gives `("cfg", "opts", "lr")`.
    """
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(base, step) | ast.Subscript(base, ast.Constant(step)):
            steps = constant_path(base)
            return (*steps, str(step)) if steps else ()
    return ()


def bound_variables(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that some nodes assign, as in `a = 1`."""
    return edited_variables(node for node in nodes if isinstance(node, ast.Name))


def edited_variables(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that some nodes assign or store into, as in `a = 1` or `a.b[0] = 1`."""
    targets = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return set(map(root_variable, targets))


def latest_binding(name: str, namespace: Mapping[str, object]) -> ast.stmt | None:
    """The last statement that assigned a variable, in the recent cells of a notebook."""
    history = namespace.get("_ih")
    cells: list[str] = history[-_CELLS_SEARCHED:] if isinstance(history, list) else []
    # Parsing is slow, so it is left out for a cell that does not have the word.
    for cell in filter(re.compile(rf"\b{re.escape(name)}\b").search, reversed(cells)):
        for statement in reversed(statements_in(cell)):
            if name in bound_variables(ast.walk(statement)):
                return statement
    return None


def value_at(node: ast.expr, lookup: Lookup) -> object:
    """The value of a path such as `models["a"].step`, or None if it is not known.

    Where only running code could give the value, as for a property, the result is the object that
    holds it.
    """
    value = _stored_value(node, lookup)
    return None if intercepts_lookups(value) else value


def _stored_value(node: ast.expr, lookup: Lookup) -> object:
    """Takes the last step of `value_at`: reads a variable, an item or an attribute."""
    match node:
        case ast.Name(name):
            return lookup(name)
        case ast.Constant(value):
            return value
        case ast.Subscript(base, index):
            holder = value_at(base, lookup)
            key = value_at(index, lookup)
            if isinstance(holder, dict) and type(key) in (str, int):
                return dict.get(holder, key)
            if type(holder) in (list, tuple) and isinstance(holder, Sequence) and type(key) is int:
                return holder[key] if -len(holder) <= key < len(holder) else None
            return None if is_array(holder) else holder
        case ast.Attribute(base, name):
            holder = value_at(base, lookup)
            if holder is None:
                return None
            found = inspect.getattr_static(holder, name, holder)
            is_computed = isinstance(found, types.MemberDescriptorType | property)
            return holder if is_computed and not is_array(holder) else found
    return None
