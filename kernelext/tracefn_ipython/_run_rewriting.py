"""Rewrites a run cell's statements into the body of a function."""

import ast
import copy
from collections.abc import Collection, Iterator, Sequence

_FORMATTERS = frozenset({"str", "repr", "format", "float", "int", "bool", "round"})
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `node` in source order, without those inside a function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from own_nodes(child)


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that `node` binds or deletes in its own scope, in source order."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            yield name
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)) | ast.ExceptHandler(_, str(name)):
            yield name
        case ast.MatchMapping(rest=str(name)):
            yield name
    if isinstance(node, _COMPREHENSIONS):
        yield from (part.target.id for part in own_nodes(node) if isinstance(part, ast.NamedExpr))
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def _loads(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id
    inner: set[str] = set()
    if isinstance(node, _COMPREHENSIONS):
        inner = {name for loop in node.generators for name in bound_names(loop.target)}
        yield from _loads(node.generators[0].iter)
    elif isinstance(node, ast.FunctionDef | ast.Lambda):
        yield from _loads(node.args)
        inner = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        if isinstance(node, ast.FunctionDef):
            inner |= {node.name, *(name for part in node.body for name in bound_names(part))}
    for child in ast.iter_child_nodes(node):
        yield from (name for name in _loads(child) if name not in inner)


def notebook_reads(body: Sequence[ast.stmt], assigned: Collection[str] = ()) -> Iterator[str]:
    """The names that may be read before the cell has assigned them."""
    known = set(assigned)
    for statement in body:
        blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
            heads = [
                child
                for child in ast.iter_child_nodes(statement)
                if not isinstance(child, ast.stmt)
            ]
            yield from (name for head in heads for name in _loads(head) if name not in known)
            inside = known | {name for head in heads for name in bound_names(head)}
            for block in blocks:
                yield from notebook_reads(block, inside)
            surely = [
                {n for s in block if not hasattr(s, "body") for n in bound_names(s)}
                for block in blocks
            ]
            if isinstance(statement, ast.With):
                known = inside | surely[0]
            elif isinstance(statement, ast.If):
                known |= surely[0] & surely[1]
        else:
            yield from (name for name in _loads(statement) if name not in known)
            if not isinstance(statement, ast.Try | ast.Match):
                known.update(bound_names(statement))


def is_definition(statement: ast.stmt) -> bool:
    """Such a statement is run again in the notebook, so that the function sees its globals."""
    return isinstance(statement, ast.FunctionDef) or (
        isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
    )


def _parsed(source: str, at: ast.AST) -> list[ast.stmt]:
    statements = ast.parse(source).body
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statements


class _Prints(ast.NodeTransformer):
    """Splits each `print` into its values, which are traced, and their formatting, which waits."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "print"):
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


def _with_checks(block: list[ast.stmt]) -> list[ast.stmt]:
    """Looks for a changed notebook object after each statement that could have changed one."""
    checked = []
    for statement in block:
        checked.append(statement)
        if isinstance(statement, _SCOPES):
            continue
        for holder in [
            statement,
            *getattr(statement, "handlers", ()),
            *getattr(statement, "cases", ()),
        ]:
            for field in ("body", "orelse", "finalbody"):
                if hasattr(holder, field):
                    setattr(holder, field, _with_checks(getattr(holder, field)))
        if isinstance(
            statement, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Delete
        ):
            checked += _parsed("_tracefn.refuse_changes()", statement)
    return checked


def function_body(
    statements: Sequence[ast.stmt],
    parameters: Sequence[str],
    reads: Sequence[str],
    results: Sequence[str],
    defers_prints: bool,
) -> list[ast.stmt]:
    """A body that returns an `Outcome` with `results` and the value of a last expression."""
    body = copy.deepcopy(list(statements))
    first, last = body[0], body[-1]
    if isinstance(last, ast.Expr):
        target = ast.copy_location(ast.Name("_tracefn_value", ast.Store()), last)
        body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        results = [*results, "_tracefn_value"]
    if defers_prints:
        body = [_Prints().visit(statement) for statement in body]
    arguments = ", ".join(f"{name!r}: {name}" for name in parameters)
    opening = (
        "from tracefn_ipython import _in_cell as _tracefn\n"
        f"_tracefn.watch_for_changes({tuple(reads)!r}, {{{arguments}}})"
    )
    closing = "_tracefn_out = _tracefn.Outcome({})\n" + "".join(
        f"try: _tracefn_item = {name}\n"
        f"except Exception as _tracefn_error: _tracefn.lack(_tracefn_out, {name!r}, _tracefn_error)\n"
        f"else: _tracefn.keep(_tracefn_out, {name!r}, _tracefn_item)\n"
        for name in results
    )
    return [
        *_parsed(opening, first),
        *_with_checks(body),
        *_parsed(closing + "return _tracefn_out", last),
    ]
