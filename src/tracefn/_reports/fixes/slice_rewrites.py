"""Rewrites a line that slices by a number, so that the number can be passed at run time.

The shape of `x[:pos]` depends on `pos`, which therefore cannot be dynamic. A mask keeps the whole
shape, so `x[:pos].sum()` becomes `jnp.where(index < pos, x, 0).sum()`. A window of a fixed size,
`x[pos : pos + 2]`, becomes a dynamic slice. A rewrite comes with the condition under which it gives
the same answer. A line with any other use of such a slice, as in `len(x[:pos])`, gets none.
"""

import ast
from typing import NamedTuple

from ..._record.syntax import root_variable
from .advice import Advice

_NEUTRAL = {"sum": "0", "prod": "1", "max": "-jnp.inf", "min": "jnp.inf", "logsumexp": "-jnp.inf"}
"""For each reduction, the value that leaves its result as it is."""
_TAKING_A_MASK = ("mean", "var", "std")
_OPTIONS_KEPT = ("axis", "keepdims", "dtype", "ddof")
"""The keywords of a reduction that mean the same with a mask."""


def without_slices(line: str, number: str) -> Advice | None:
    """Rewrites each slice by the path `number` in `line`. Returns None unless it can do all."""
    try:
        tree = ast.parse(line)
    except SyntaxError:  # It is a part of a longer statement.
        return None
    rewriter = _SliceRewriter(number, tree)
    rewriter.visit(tree)
    slices_left = (node for node in ast.walk(tree) if isinstance(node, ast.Slice))
    if not rewriter.reasons or any(map(rewriter.uses_number, slices_left)):
        return None
    reason = f"{'; '.join(rewriter.reasons)}, so `{number}` can then be dynamic"
    condition = f", if {' and '.join(rewriter.conditions)}" if rewriter.conditions else ""
    return Advice(ast.unparse(tree), reason + condition)


def _factors(node: ast.AST) -> list[ast.AST]:
    """The factors of a statement's value, whose zeros stay zeros: `a` and `b` in `y = a * b`."""
    match node:
        case ast.Return(ast.expr() as value) | ast.Assign(_, value) | ast.Expr(value):
            return _factors(value)
        case ast.BinOp(left, ast.Mult(), right):
            return [*_factors(left), *_factors(right)]
    return [node]


class _NumberSlice(NamedTuple):
    """A slice along one axis, with the source of each part. A missing end is empty."""

    array: str
    axis: int
    start: str
    stop: str
    size: str
    """For `[start : start + size]`: the size, if that does not depend on the number."""

    def mask(self) -> str:
        """The source of an array of booleans that is true inside the slice."""
        dimension = self.axis if self.axis >= 0 else f"{self.array}.ndim - {-self.axis}"
        index = f"jax.lax.broadcasted_iota('int32', {self.array}.shape, {dimension})"
        ends = ((">=", self.start), ("<", self.stop))
        return " & ".join(f"({index} {sign} ({end}))" for sign, end in ends if end)

    def masked(self, filler: str) -> ast.expr:
        return _parsed(f"jnp.where({self.mask()}, {self.array}, {filler})")


class _SliceRewriter(ast.NodeTransformer):
    """Replaces the slices by one number, and notes why and when the results work."""

    def __init__(self, number: str, tree: ast.Module) -> None:
        self._number = number
        self._factors = [factor for statement in tree.body for factor in _factors(statement)]
        self.reasons: dict[str, None] = {}
        self.conditions: dict[str, None] = {}

    def uses_number(self, node: ast.AST) -> bool:
        return any(
            isinstance(x, ast.expr) and ast.unparse(x) == self._number for x in ast.walk(node)
        )

    def _slice(self, node: ast.expr) -> _NumberSlice | None:
        """Describes `node`, if it reads a slice by the number along one axis and no more."""
        if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load):
            return None
        array = ast.unparse(node.value)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        texts = list(map(ast.unparse, parts))
        axes = [at for at, text in enumerate(texts) if text not in (":", "...")]
        if len(axes) != 1 or array.endswith(".at"):
            return None
        (axis,) = axes
        part = parts[axis]
        if not isinstance(part, ast.Slice) or part.step or not self.uses_number(part):
            return None
        ends = part.lower, part.upper
        if any(isinstance(end, ast.UnaryOp) for end in ends):  # It counts from the end.
            return None
        if "..." in texts[:axis]:
            axis -= len(parts)
        start, stop = (ast.unparse(end) if end else "" for end in ends)
        return _NumberSlice(f"({array})", axis, start, stop, self._fixed_size(start, part.upper))

    def _fixed_size(self, start: str, stop: ast.expr | None) -> str:
        if isinstance(stop, ast.BinOp) and isinstance(stop.op, ast.Add):
            for same, size in ((stop.left, stop.right), (stop.right, stop.left)):
                if ast.unparse(same) == start and not self.uses_number(size):
                    return ast.unparse(size)
        return ""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Rewrites a reduction of a slice, which decides what may stand in for other elements."""
        if not isinstance(node.func, ast.Attribute):
            return self.generic_visit(node)
        name = node.func.attr
        receiver = self._slice(node.func.value)
        is_jaxs = node.args and root_variable(node.func) in ("jax", "jnp")
        found = receiver or (self._slice(node.args[0]) if is_jaxs else None)
        if found is None or found.size or name not in (*_NEUTRAL, *_TAKING_A_MASK):
            return self.generic_visit(node)
        axes = node.args[0 if receiver else 1 :]
        axes += [keyword.value for keyword in node.keywords if keyword.arg == "axis"]
        # Along another axis, the masked elements would still be in the result.
        is_along_slice = all(ast.unparse(axis) == str(found.axis) for axis in axes)
        if not is_along_slice or any(x.arg not in _OPTIONS_KEPT for x in node.keywords):
            return self.generic_visit(node)
        self.reasons["a mask keeps the shape"] = None
        self.conditions["no end of the slice is negative"] = None
        if name in ("max", "min"):  # An infinity would make ints into floats.
            self.conditions["the array holds floats"] = None
        if name in _NEUTRAL:
            operand = found.masked(_NEUTRAL[name])
        else:
            operand = _parsed(found.array)
            node.keywords.append(ast.keyword("where", _parsed(found.mask())))
        if receiver:
            node.func.value = operand
        else:
            node.args[0] = operand
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """Rewrites a window, or a leading part `x[:pos]` that is a factor of the line's value."""
        found = self._slice(node)
        if found and found.size:
            self.reasons["a dynamic slice has a fixed size"] = None
            self.conditions["the slice lies within the array"] = None
            arguments = f"{found.array}, {found.start}, {found.size}, {found.axis}"
            return _parsed(f"jax.lax.dynamic_slice_in_dim({arguments})")
        if found and not found.start and found.stop == self._number and node in self._factors:
            self.reasons["a mask keeps the shape, with zeros that later lines must allow for"] = (
                None
            )
            return found.masked("0")
        return self.generic_visit(node)


def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
