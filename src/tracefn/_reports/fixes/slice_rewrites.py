"""Rewrites a line that slices by a number, so that the number can be passed at run time.

The shape of `x[:pos]` depends on `pos`, which therefore cannot be dynamic. A mask keeps the whole
shape, so `x[:pos].sum()` becomes `jnp.where(index < pos, x, 0).sum()`. A window of a fixed size,
`x[pos : pos + 2]`, becomes a dynamic slice.
"""

import ast
import re
from typing import NamedTuple

from .advice import Advice

_NEUTRAL = {"sum": "0", "prod": "1", "max": "-jnp.inf", "min": "jnp.inf", "logsumexp": "-jnp.inf"}
"""For each reduction, the value that leaves its result as it is."""
_TAKING_A_MASK = ("mean", "var", "std")


def without_slices(line: str, number: str) -> Advice | None:
    """Rewrites each slice by the path `number` in `line`. Returns None if there is none."""
    try:
        tree = ast.parse(line)
    except SyntaxError:  # It is a part of a longer statement.
        return None
    rewriter = _SliceRewriter(number)
    code = ast.unparse(rewriter.visit(tree))
    if not rewriter.reasons:
        return None
    return Advice(code, f"{'; '.join(rewriter.reasons)}, so `{number}` can then be dynamic")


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
        return " & ".join(f"({index} {sign} {end})" for sign, end in ends if end)

    def is_other_axis(self, node: ast.expr) -> bool:
        """Whether a reduction's `axis` is known to be another one than that of the slice."""
        text = ast.unparse(node)
        counts_from_the_same_end = re.fullmatch(r"-\d+" if self.axis < 0 else r"\d+", text)
        return bool(counts_from_the_same_end) and int(text) != self.axis

    def masked(self, filler: str) -> ast.expr:
        return _parsed(f"jnp.where({self.mask()}, {self.array}, {filler})")


class _SliceRewriter(ast.NodeTransformer):
    """Replaces the slices by one number, and notes the `reasons` why the results work."""

    def __init__(self, number: str) -> None:
        self._number = number
        self.reasons: dict[str, None] = {}

    def _uses_number(self, node: ast.AST) -> bool:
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
        if not isinstance(part, ast.Slice) or part.step or not self._uses_number(part):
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
                if ast.unparse(same) == start and not self._uses_number(size):
                    return ast.unparse(size)
        return ""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Rewrites a reduction of a slice, which decides what may stand in for other elements."""
        if not isinstance(node.func, ast.Attribute):
            return self.generic_visit(node)
        name = node.func.attr
        receiver = self._slice(node.func.value)
        found = receiver or (self._slice(node.args[0]) if node.args else None)
        if found is None or found.size or name not in (*_NEUTRAL, *_TAKING_A_MASK):
            return self.generic_visit(node)
        axes = node.args[:1] if receiver else node.args[1:2]
        axes += [keyword.value for keyword in node.keywords if keyword.arg == "axis"]
        if any(map(found.is_other_axis, axes)):  # The masked elements are still in its result.
            return self.generic_visit(node)
        self.reasons["a mask keeps the shape"] = None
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
        """Rewrites a slice that no reduction has taken."""
        found = self._slice(node)
        if found is None:
            return self.generic_visit(node)
        if found.size:
            self.reasons["a dynamic slice has a fixed size"] = None
            arguments = f"{found.array}, {found.start}, {found.size}, {found.axis}"
            return _parsed(f"jax.lax.dynamic_slice_in_dim({arguments})")
        self.reasons["a mask keeps the shape, with zeros that later lines must allow for"] = None
        return found.masked("0")


def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
