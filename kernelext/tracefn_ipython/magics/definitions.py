"""The header form and the def form of `%%tracefn`, which both define Functions.

In the header form the cell is compiled as the body of one function. In the def form the cell runs
as usual, but each def is first given an outermost decorator that makes it a Function:

    @jax.jit                      @_tracefn_define(0, {})     # `{}`: the arguments of `jax.jit`
    def step(w): ...        →     def step(w): ...
"""

import ast
import dataclasses
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

import jax

import tracefn
from tracefn._notebook import (
    Follow,
    MagicError,
    define_function,
    parameter_of,
    register_definition,
    suggest,
)

from .annotations import make_parsable, take_specs
from .cell_options import CellLine
from .cell_source import CellSource, parse, parse_at
from .usage import names_after

_HOOK = "_tracefn_define"


class _PickedDef:
    """A def that is to become a Function, with the part of the magic's line that concerns it.

    `--dynamic`, `--static` and `--donate` apply to those defs that have the parameter.
    """

    def __init__(
        self,
        node: ast.FunctionDef,
        line: CellLine,
        defined: Collection[str],
        others: list[ast.FunctionDef],
    ) -> None:
        """`defined` has the notebook's names, and `others` the cell's other picked defs."""
        self.node = node
        own = parameters_of(node)
        if others:
            line = dataclasses.replace(line, beside=(node.name, frozenset(parameters_of(*others))))
        self._line = line
        self._static = [name for name in line.static if name in own]
        self._options = dataclasses.replace(
            line.options,
            input_signature=take_specs(node, defined) or None,
            dynamic=tuple(path for path in line.options.dynamic if parameter_of(path) in own),
            donate_argnames=tuple(name for name in line.options.donate_argnames if name in own),
            spelling=line,
        )

    def make_function(
        self, fn: Callable[..., object], jit_arguments: dict[str, Any] | None = None
    ) -> tracefn.Function:
        """Makes the Function. `jit_arguments` are those of the def's `jax.jit`, if it had one."""
        line = self._line
        if line.is_jit and jit_arguments is None:
            jit_arguments = {}
        checks_numerics = "--check-numerics" in line.flags
        function = define_function(
            fn, self.node.name, self._options, jit_arguments, self._static, checks_numerics
        )
        if line.xla is not None:
            function.jit_compile = line.xla
        return function


def parameters_of(*defs: ast.FunctionDef) -> list[str]:
    return [part.arg for node in defs for part in ast.walk(node.args) if isinstance(part, ast.arg)]


def _pick(
    nodes: list[ast.FunctionDef], line: CellLine, defined: Collection[str]
) -> list[_PickedDef]:
    """Prepares the defs. Raises if an option names a parameter that none of them has."""
    known = parameters_of(*nodes)
    for flag in ("--dynamic", "--donate", "--static"):
        for name in map(parameter_of, names_after(flag, line.flags)):
            if name not in known:
                raise MagicError(
                    f"`{flag}` names `{name}`, which is no parameter. {suggest(name, known)}"
                )
    return [
        _PickedDef(node, line, defined, [other for other in nodes if other is not node])
        for node in nodes
    ]


def define_from_header(source: CellSource, line: CellLine, header: str) -> tracefn.Function:
    """Makes the cell the body of a Function, and assigns that to the header's name."""
    namespace = source.shell.user_ns
    node = parse(make_parsable(f"def {header}: pass"), "The header").body[0]
    assert isinstance(node, ast.FunctionDef)
    (picked,) = _pick([node], line, namespace)
    function = picked.make_function(source.as_function(node, header))
    namespace[node.name] = function
    return function


def define_from_defs(
    source: CellSource, line: CellLine, follow: Follow
) -> tuple[list[tracefn.Function], object]:
    """Runs the cell with its top-level defs as Functions. Returns those, and the cell's value.

    If a def cannot become a Function, all the defs' names get their earlier values back.
    """
    shell = source.shell
    namespace = shell.user_ns
    defs = [node for node in source.tree.body if isinstance(node, ast.FunctionDef)]
    names = [node.name for node in defs]
    for name in line.names:
        if name not in names:
            advice = suggest(name, names) if names else f"Write `{name}()` for a header."
            raise MagicError(f"The cell has no top-level `def {name}`. {advice}")
    picked = _pick([node for node in defs if node.name in (line.names or names)], line, namespace)
    for node in defs:
        take_specs(node, namespace)  # A def that was not picked must not evaluate them either.
    visible = namespace | _imported_by(source.tree)
    for index, each in enumerate(picked):
        _add_hook(each.node, index, visible)
    earlier = {name: namespace[name] for name in names if name in namespace}
    made: list[tracefn.Function] = []

    def decorate(index: int, jit_arguments: dict[str, Any] | None, fn: Any) -> tracefn.Function:
        node = picked[index].node
        register_definition(fn, node, source.filename)
        if jit_arguments is not None:
            jax.jit(fn, **jit_arguments)  # This raises for whatever JAX does not take.
        try:
            made.append(picked[index].make_function(fn, jit_arguments))
        except MagicError as error:
            for name in names:
                namespace.pop(name, None)
            namespace.update(earlier)
            advice = f"To leave `{node.name}` as it is, name the other defs after `%%tracefn`."
            raise MagicError(f"{error} {advice}" if len(picked) > 1 else str(error)) from None
        return made[-1]

    shell.user_global_ns[_HOOK] = lambda *arguments: functools.partial(decorate, *arguments)
    try:
        return made, source.run_plainly(source.tree.body, follow)
    finally:
        shell.user_global_ns.pop(_HOOK, None)


def _imported_by(cell: ast.Module) -> dict[str, object]:
    """Returns what the cell's imports will bind, with None for what has not been loaded yet."""
    values: dict[str, object] = {}
    for node in ast.walk(cell):
        if isinstance(node, ast.Import):
            for alias in node.names:
                path = alias.name if alias.asname else alias.name.partition(".")[0]
                values[alias.asname or path] = sys.modules.get(path)
        elif isinstance(node, ast.ImportFrom):
            members = getattr(sys.modules.get(node.module or ""), "__dict__", {})
            for alias in node.names:
                name = alias.asname or alias.name
                values |= members if name == "*" else {name: members.get(alias.name)}
    return values


def _add_hook(node: ast.FunctionDef, index: int, namespace: dict[str, Any]) -> None:
    """Gives a def our decorator, around its own. That takes the place of an outermost `jax.jit`."""
    decorators = node.decorator_list
    hook = parse_at(f"{_HOOK}({index}, None)", decorators[0] if decorators else node).value
    jit_arguments = _jit_arguments(decorators[0], namespace) if decorators else None
    if jit_arguments is not None:
        hook.args[1] = ast.copy_location(jit_arguments, decorators.pop(0))
    decorators.insert(0, hook)


def _jit_arguments(decorator: ast.expr, namespace: dict[str, Any]) -> ast.Dict | None:
    """Returns an expression for the decorator's keywords, if it is `jax.jit` in any spelling."""

    def value_of(node: ast.expr) -> object:
        if isinstance(node, ast.Attribute):
            return getattr(value_of(node.value), node.attr, None)
        return namespace.get(node.id) if isinstance(node, ast.Name) else None

    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    callees = call.args if value_of(call.func) is functools.partial else [call.func, *call.args]
    if len(callees) != 1 or value_of(callees[0]) is not jax.jit:
        return None
    keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
    return ast.Dict(list(keys), [keyword.value for keyword in call.keywords])
