"""Rewrites expressions into calls of the operators. The original tree is never changed.

    f(a) and not b   becomes   flow__.and_(flow__.callee(f)(a), lambda: flow__.not_(b), at__[0])

An operand that Python might skip is *deferred*: it moves into a lambda, which the operator calls.
"""

import ast
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from ..._objects.source.lines import SourceLine
from ..context import Site
from .facts import Analysis, parameter_names
from .source import parameters
from .syntax import LOAD, Position, call, load, position_of, replaced, start_of, start_of_line

# The closure variables through which converted code reaches the operators and its sites.
OPERATORS = "flow__"
SITES = "at__"

OPERATIONS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
"""The operators that work on ints, by the names of their special methods."""
_COMPARISONS: dict[type, str] = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}


_Syntax = TypeVar("_Syntax", bound=ast.AST)
# Patterns allow no calls, and an annotation's text is visible to the user.
_KEPT_FIELDS = frozenset({"ctx", "op", "ops", "pattern", "annotation", "returns", "type_params"})


class ConversionUnit:
    """What all the scopes of one converted function share, and what their rewriting collects."""

    def __init__(self, code: CodeType, checks_arithmetic: bool) -> None:
        self.checks_arithmetic = checks_arithmetic
        self.filename = code.co_filename
        self.outer = frozenset(code.co_freevars)
        self.variables = tuple(
            dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars)
        )
        self.analysis = Analysis()
        self.sites: list[Site] = []
        self.block_names: set[str] = set()
        self.operators: set[str] = set()
        """The names of the operators that the converted code calls."""


class LexicalScope(NamedTuple):
    """The Python scope that is being rewritten."""

    kind: str  # "function", "lambda" or "class"
    checked: frozenset[str]  # names that may hold an `Unset`
    class_name: str | None
    first_parameter: str | None
    # Generated functions claim to start where the scope does. IPython numbers a frame's lines
    # from its code's first line, but takes their text from the nearest `def` or `lambda` above.
    start: Position


def operator(name: str, at: Position) -> ast.expr:
    """Returns the expression `flow__.name`."""
    return _operator_on_line(name, at["lineno"])


@functools.lru_cache(maxsize=1024)
def _operator_on_line(name: str, line: int) -> ast.expr:
    # Making nodes is a third of the cost of conversion, and the compiler lets them be shared.
    at = start_of_line(line)
    return ast.Attribute(load(OPERATORS, at), name, LOAD, **at)


class ExpressionRewriter:
    """Rewrites the expressions of one scope."""

    def __init__(self, unit: ConversionUnit, scope: LexicalScope) -> None:
        self.unit = unit
        self.scope = scope
        self._deferred = False  # inside a lambda of our own making

    def operate(self, name: str, at: Position, *arguments: ast.expr) -> ast.Call:
        """Returns a call of the operator `name`, and notes that the function needs it."""
        self.unit.operators.add(name)
        return call(operator(name, at), at, *arguments)

    def site(self, at: Position, kind: str, **names: Any) -> ast.expr:
        """Adds a `Site` to the function's table, and returns the expression that looks it up."""
        line = SourceLine(self.unit.filename, at["lineno"])
        self.unit.sites.append(Site(line, kind, self.unit.outer, **names))
        index = ast.Constant(len(self.unit.sites) - 1, **at)
        return ast.Subscript(load(SITES, at), index, LOAD, **at)

    def _expression_site(self, node: ast.expr) -> ast.expr:
        names = self.mangle(self.unit.analysis.of(node).walruses & self.scope.checked)
        return self.site(position_of(node), "expression", sets=names, live=names, always=names)

    def mangle(self, names: set[str] | frozenset[str]) -> frozenset[str]:
        """Returns `names` as the compiler spells them, which matters for `__x` in a class."""
        prefix = (self.scope.class_name or "").lstrip("_")
        if not prefix:
            return frozenset(names)
        return frozenset(
            f"_{prefix}{name}" if name[:2] == "__" and name[-2:] != "__" else name for name in names
        )

    def rewrite(self, node: Any) -> Any:
        """Returns the converted form of an expression, or of any other node without statements."""
        handler = _HANDLERS.get(type(node))
        return handler(self, node) if handler else self.children(node)

    def children(self, node: _Syntax, **given: object) -> _Syntax:
        """Returns a copy of `node` with its children rewritten, except those that are `given`."""
        for field in node._fields:
            if field not in _KEPT_FIELDS and field not in given:
                value = getattr(node, field, None)
                if isinstance(value, ast.AST):
                    given[field] = self.rewrite(value)
                elif isinstance(value, list):
                    given[field] = [
                        self.rewrite(item) if isinstance(item, ast.AST) else item for item in value
                    ]
        return replaced(node, **given)

    def condition(self, node: ast.expr) -> ast.expr:
        """Like `rewrite`, where only truth matters, so that `and` and `or` may mix types."""
        if isinstance(node, ast.BoolOp):
            return self._boolean(
                node, lambda value: self.operate("truth", position_of(value), self.condition(value))
            )
        rewritten: ast.expr = self.rewrite(node)
        return rewritten

    def lambda_(self, body: ast.expr, *names: str) -> ast.Lambda:
        return ast.Lambda(parameters(names, self.scope.start), body, **self.scope.start)

    def defer(self, build: Callable[[], ast.expr]) -> ast.Lambda:
        """Returns a lambda around the expression that `build` makes, to evaluate it later."""
        outer = self._deferred
        self._deferred = True
        body = build()
        self._deferred = outer
        return self.lambda_(body)

    def can_defer(self, *nodes: ast.expr) -> bool:
        """Whether `nodes` would mean the same inside a lambda."""
        facts = self.unit.analysis.of_all(nodes)
        if facts.walruses and self.scope.kind == "lambda":
            return False
        return self.scope.kind != "class" and not facts.must_stay

    def iterable(self, node: ast.expr) -> ast.expr:
        """Like `rewrite`, for what a `for` iterates over: here `range` takes traced bounds."""
        match node:
            case ast.Call(
                func=ast.Name(id="range" | "count" | "enumerate" | "zip" | "reversed")
                | ast.Attribute(attr="count")
            ):
                at = position_of(node)
                arguments = [self.rewrite(node.func), *map(self.iterable, node.args)]
                return self.children(node, func=operator("sequence", at), args=arguments)
        rewritten: ast.expr = self.rewrite(node)
        return rewritten

    def _name(self, node: ast.Name) -> ast.expr:
        if node.id in self.scope.checked and isinstance(node.ctx, ast.Load):
            return self.operate("read", position_of(node), node)
        return node

    def _call(self, node: ast.Call) -> ast.expr:
        """Rewrites a call to convert its callee too. `locals()` and `super()` keep working."""
        at = position_of(node)
        match node:
            case ast.Call(func=ast.Name(id="locals"), args=[], keywords=[]):
                names: list[ast.expr] = [load(name, at) for name in self.unit.variables]
                variables = self.lambda_(ast.Tuple(names, LOAD, **at))
                return self.operate("locals_", at, self.rewrite(node.func), variables)
            case ast.Call(func=ast.Name(id="super"), args=[], keywords=[]):
                first = self.scope.first_parameter
                if first is None or self.scope.class_name is None:
                    return node
                # The implicit form would look at the frame of the block that it was moved to.
                return replaced(node, args=[load("__class__", at), load(first, at)])
        converted = self.children(node, func=self.operate("callee", at, self.rewrite(node.func)))
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            # Python reports a call in a chain of methods at the line of the method's name.
            converted.lineno = node.func.end_lineno or node.lineno
            converted.col_offset = max((node.func.end_col_offset or 0) - len(node.func.attr), 0)
        return converted

    def _boolean(
        self, node: ast.BoolOp, operand: Callable[[ast.expr], ast.expr] | None = None
    ) -> ast.expr:
        """Rewrites `a and b and c` as nested operator calls. `operand` rewrites each value."""
        if not self.can_defer(*node.values[1:]):
            return self.children(node)
        at = position_of(node)
        convert = operand or self.rewrite
        name = "and_" if isinstance(node.op, ast.And) else "or_"

        def chain(first: ast.expr, *rest: ast.expr) -> ast.expr:
            if not rest:
                return convert(first)
            later = self.defer(lambda: chain(*rest))
            return self.operate(name, at, convert(first), later, self._expression_site(node))

        return chain(*node.values)

    def _binary(self, node: ast.BinOp) -> ast.expr:
        """Rewrites arithmetic, which has to keep Python's rules for a traced Python number."""
        name = OPERATIONS.get(type(node.op))
        at = position_of(node)
        constants = [
            side.value for side in (node.left, node.right) if isinstance(side, ast.Constant)
        ]
        if name is None or len(constants) == 2 or not self.unit.checks_arithmetic:
            return self.children(node)
        if str in map(type, constants):  # Unlike numbers, text needs its checks in every function.
            self.unit.operators.add("text")
        operands = self.rewrite(node.left), ast.Constant(name, **at), self.rewrite(node.right)
        return ast.copy_location(self.operate("binary", at, *operands), node)

    def _unary(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.operate("not_", position_of(node), self.condition(node.operand))
        name = {ast.USub: "negative", ast.Invert: "inverted"}.get(type(node.op))
        if name and self.unit.checks_arithmetic and not isinstance(node.operand, ast.Constant):
            return self.operate(name, position_of(node), self.rewrite(node.operand))
        return self.children(node)

    def _conditional(self, node: ast.IfExp) -> ast.expr:
        if not self.can_defer(node.body, node.orelse):
            return self.children(node)
        at = position_of(node)
        body = self.defer(lambda: self.rewrite(node.body))
        orelse = self.defer(lambda: self.rewrite(node.orelse))
        site = self._expression_site(node)
        return call(self.operate("choose", at, self.condition(node.test), body, orelse, site), at)

    def _comparison(self, node: ast.Compare) -> ast.expr:
        """Rewrites a comparison. A chain such as `a < b < c` becomes a short-circuiting `and`."""
        match node:
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(bool())]):
                left = self.operate("identified", position_of(node), self.rewrite(node.left))
                return self.children(node, left=left)
            case ast.Compare(ops=[ast.Is() | ast.IsNot() as op], comparators=[right]):
                if not isinstance(right, ast.Constant):
                    at = position_of(node)
                    same = self.operate("identical", at, *map(self.rewrite, (node.left, right)))
                    return same if isinstance(op, ast.Is) else ast.UnaryOp(ast.Not(), same, **at)
        if len(node.ops) > 1 and not self.can_defer(*node.comparators[1:]):
            return self.children(node)
        at = position_of(node)

        def compare(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
            name = _COMPARISONS.get(type(op))
            if name is None or not self.unit.checks_arithmetic:
                return ast.copy_location(ast.Compare(left, [op], [right]), node)
            checked = self.operate("binary", at, left, ast.Constant(name, **at), right)
            return ast.copy_location(checked, node)

        def chain(left: ast.expr, index: int) -> ast.expr:
            right = self.rewrite(node.comparators[index])
            op = node.ops[index]
            if index == len(node.ops) - 1:
                return compare(left, op, right)
            # Parameters hold the operands, so that the middle one is evaluated once.
            first = compare(load("left__", at), op, load("right__", at))
            later = self.defer(lambda: chain(load("right__", at), index + 1))
            both = self.operate("and_", at, first, later, self._expression_site(node))
            return call(self.lambda_(both, "left__", "right__"), at, left, right)

        return chain(self.rewrite(node.left), 0)

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        is_plain = all(isinstance(part, ast.Constant | ast.Slice) for part in parts)
        if is_plain or not (isinstance(node.ctx, ast.Load) and self.unit.checks_arithmetic):
            return self.children(node)
        value = self.operate("indexed", position_of(node), self.rewrite(node.value))
        return self.children(node, value=value)

    def _walrus(self, node: ast.NamedExpr) -> ast.expr:
        """Rewrites `:=` in a deferred expression, where it would bind a local of our lambda."""
        if not self._deferred:
            return self.children(node)
        at = position_of(node)
        variable = self.lambda_(load(node.target.id, at))
        return self.operate("assign", at, variable, self.rewrite(node.value))

    def _formatted(self, node: ast.FormattedValue) -> ast.expr:
        value = self.operate("formatted", position_of(node.value), self.rewrite(node.value))
        spec = node.format_spec and self.children(node.format_spec)
        return self.children(node, value=value, format_spec=spec)

    def _text(self, node: ast.JoinedStr) -> ast.expr:
        return self.operate("text", position_of(node), self.children(node))

    def _iterating(self, node: ast.comprehension | ast.Starred) -> Any:
        """Rewrites the source of a comprehension or a `*`, to check that it has one order."""
        field = "iter" if isinstance(node, ast.comprehension) else "value"
        source = getattr(node, field)
        if not self.unit.checks_arithmetic or isinstance(getattr(node, "ctx", None), ast.Store):
            return self.children(node)
        checked = self.operate("iterated", position_of(source), self.rewrite(source))
        return self.children(node, **{field: checked})

    def _lambda(self, node: ast.Lambda) -> ast.expr:
        names = parameter_names(node.args)
        first = names[0] if node.args.posonlyargs or node.args.args else None
        checked = self.scope.checked - set(names)
        scope = LexicalScope("lambda", checked, self.scope.class_name, first, start_of(node))
        return self.children(node, body=ExpressionRewriter(self.unit, scope).rewrite(node.body))


_HANDLERS: dict[type, Callable[[ExpressionRewriter, Any], ast.expr]] = {
    ast.Constant: lambda _, node: node,
    ast.Name: ExpressionRewriter._name,
    ast.Call: ExpressionRewriter._call,
    ast.BoolOp: ExpressionRewriter._boolean,
    ast.BinOp: ExpressionRewriter._binary,
    ast.UnaryOp: ExpressionRewriter._unary,
    ast.IfExp: ExpressionRewriter._conditional,
    ast.Compare: ExpressionRewriter._comparison,
    ast.Subscript: ExpressionRewriter._subscript,
    ast.NamedExpr: ExpressionRewriter._walrus,
    ast.FormattedValue: ExpressionRewriter._formatted,
    ast.JoinedStr: ExpressionRewriter._text,
    ast.comprehension: ExpressionRewriter._iterating,
    ast.Starred: ExpressionRewriter._iterating,
    ast.Lambda: ExpressionRewriter._lambda,
}
