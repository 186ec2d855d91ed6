"""Rewrites a run cell's statements into the body of a function."""

import ast
import copy
from collections.abc import Sequence
from typing import NamedTuple

from tracefn._notebook import SHOWN

from .names import SCOPES, bound_names, own_nodes

_FORMATTERS = frozenset({"str", "repr", "format", "float", "int", "bool", "round"})
_CONTROL = (ast.If, ast.While, ast.For)
_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Delete)
_PRINTERS = ("print", "display")


class NameRoles(NamedTuple):
    """The part that each of the cell's names plays."""

    parameters: Sequence[str]
    donated: Sequence[str]
    reads: Sequence[str]
    lent: Sequence[str]
    """Assigned by the cell, and read as globals by the notebook's functions that it calls."""
    results: Sequence[str]


def _parsed(source: str, at: ast.AST) -> list[ast.stmt]:
    statements = ast.parse(source).body
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statements


class _Prints(ast.NodeTransformer):
    """Splits each `print` into its values, which are traced, and their formatting, which waits."""

    def __init__(self, printers: Sequence[str]) -> None:
        self._printers = printers

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in self._printers):
            return node
        self._values: list[ast.expr] = []
        shown = self._with_arguments(node, node.func)
        names = ", ".join(f"_tracefn_{index}" for index in range(len(self._values)))
        (statement,) = _parsed(f"_tracefn.print_later(lambda {names}: 0)", node)
        call: ast.Call = statement.value  # type: ignore[attr-defined]
        call.args[0].body = shown  # type: ignore[attr-defined]
        call.args += self._values
        return call

    def _with_arguments(self, node: ast.Call, function: ast.expr) -> ast.expr:
        node.func, node.args = function, list(map(self._formatting, node.args))
        for keyword in node.keywords:
            keyword.value = self._formatting(keyword.value)
        return node

    def _formatting(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant():
                return node
            case ast.JoinedStr(parts) | ast.Tuple(parts):
                parts[:] = map(self._formatting, parts)
                return node
            case ast.FormattedValue() | ast.Starred():
                node.value = self._formatting(node.value)
                if isinstance(node, ast.FormattedValue) and node.format_spec:
                    node.format_spec = self._formatting(node.format_spec)
                return node
            case ast.BinOp(op=ast.Mod() | ast.Add()) if _is_text(node):
                node.left, node.right = self._formatting(node.left), self._formatting(node.right)
                return node
            case ast.Call(ast.Name(name)) if name in _FORMATTERS:
                return self._with_arguments(node, node.func)
            case ast.Call(ast.Attribute(owner, "format" | "item" | "tolist") as method):
                method.value = self._formatting(owner)
                return self._with_arguments(node, method)
        self._values.append(node)
        return ast.copy_location(ast.Name(f"_tracefn_{len(self._values) - 1}", ast.Load()), node)


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str()) | ast.JoinedStr() | ast.Call(ast.Name("str" | "repr" | "format")):
            return True
        case ast.BinOp(left, _, right):
            return _is_text(left) or _is_text(right)
    return False


def _lending(names: Sequence[str], at: ast.stmt) -> list[ast.stmt]:
    source = "".join(
        f"try: _tracefn_run.lend({name!r}, {name})\n"
        f"except Exception as _tracefn_error: _tracefn_run.take_back({name!r}, _tracefn_error)\n"
        for name in names
    )
    return _parsed(source, at)


def _maybe_unassigned(body: Sequence[ast.stmt], roles: NameRoles) -> list[str]:
    """The results that only a branch or a loop assigns, and whose earlier values nothing reads."""
    names = {name for node in body if isinstance(node, _CONTROL) for name in bound_names(node)}
    names -= {name for node in body if not isinstance(node, _CONTROL) for name in bound_names(node)}
    for node in own_nodes(ast.Module(list(body), [])):
        if isinstance(node, ast.Delete | ast.NamedExpr | ast.withitem | ast.pattern | ast.alias):
            names -= set(bound_names(node))
        elif isinstance(node, ast.ExceptHandler):
            names -= {node.name}
    return [name for name in roles.results if name in names - {*roles.reads, *roles.lent}]


def _flagging(node: ast.AST, flagged: Sequence[str], at: ast.stmt) -> list[ast.stmt]:
    names = [name for name in bound_names(node) if name in flagged]
    return _parsed("".join(f"_tracefn_has_{name} = True\n" for name in names), at)


def _store_checks(statement: ast.stmt) -> list[ast.stmt]:
    """For each `name.a[k] = ...` in a simple statement, a check of `name`."""
    roots = []
    for node in own_nodes(statement) if isinstance(statement, _ASSIGNMENTS) else ():
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            roots += [node.id] if isinstance(node, ast.Name) else []
    roots = [name for name in roots if name not in set(bound_names(statement))]
    return _parsed("".join(f"_tracefn_run.refuse_store({name})\n" for name in roots), statement)


def _with_checks(
    block: list[ast.stmt], lent: Sequence[str], flagged: Sequence[str]
) -> list[ast.stmt]:
    """Lends before each statement, and notes what it assigned and changed after it."""
    checked = []
    for statement in block:
        checked += [*_lending(lent, statement), *_store_checks(statement), statement]
        if isinstance(statement, (*_ASSIGNMENTS, *SCOPES)) and getattr(statement, "value", True):
            checked += _flagging(statement, flagged, statement)
        if isinstance(statement, SCOPES):
            continue
        cases = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for holder in [statement, *cases]:
            for field in ("body", "orelse", "finalbody"):
                if hasattr(holder, field):
                    setattr(holder, field, _with_checks(getattr(holder, field), lent, flagged))
        if isinstance(statement, ast.For):
            statement.body[:0] = _flagging(statement.target, flagged, statement)
        if isinstance(statement, ast.While):  # Its test runs next.
            statement.body += _lending(lent, statement)
        if not isinstance(statement, ast.Break | ast.Continue | ast.Raise):
            checked += _parsed("_tracefn_run.refuse_changes()", statement)
    return checked


def function_body(statements: Sequence[ast.stmt], roles: NameRoles) -> list[ast.stmt]:
    """A body that returns a `CellResult` with the results and the value of a last expression."""
    body, results = copy.deepcopy(list(statements)), list(roles.results)
    first, last = body[0], body[-1]
    if isinstance(last, ast.Expr):
        target = ast.copy_location(ast.Name(SHOWN, ast.Store()), last)
        body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        results.append(SHOWN)
    aliases = (node for node in own_nodes(ast.Module(body, [])) if isinstance(node, ast.alias))
    imported = {name for alias in aliases for name in bound_names(alias)}
    prints = _Prints([name for name in _PRINTERS if name not in results or name in imported])
    arguments = ", ".join(f"{name!r}: {name}" for name in roles.parameters)
    importing, block = _parsed(
        "from tracefn._cells import in_cell as _tracefn\n"
        f"with _tracefn.Run({tuple(roles.reads)!r}, {{{arguments}}}, {tuple(roles.donated)!r})"
        " as _tracefn_run: pass",
        first,
    )
    assert isinstance(block, ast.With)
    flagged = _maybe_unassigned(body, roles)
    blanks = (f"{name} = _tracefn.UNASSIGNED; _tracefn_has_{name} = False\n" for name in flagged)
    statements = [prints.visit(statement) for statement in body]
    block.body = _parsed("".join(blanks), first) + _with_checks(statements, roles.lent, flagged)
    closing = "".join(
        f"try: _tracefn_item = {name}\n"
        f"except Exception as _tracefn_error: _tracefn_run.lack({name!r}, _tracefn_error)\n"
        f"else: _tracefn_run.keep({name!r}, _tracefn_item, {name in imported}"
        + (f", _tracefn_has_{name})\n" if name in flagged else ")\n")
        for name in results
    )
    return [importing, block, *_parsed(closing + "return _tracefn_run.outcome()", last)]
