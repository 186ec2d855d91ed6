"""RaggedArray: an array whose rows differ in length."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.describe import array_text
from .._base.exports import public
from .._objects.transfers import on_host
from .._objects.walk import holds_tracer
from .._objects.wide_numbers import on_device


@public
@jax.tree_util.register_pytree_with_keys_class
class RaggedArray:
    """Rows of different lengths, stored end to end.

        r = tracefn.RaggedArray.from_rows([[1.0, 2.0], [], [3.0]])
        jax.ops.segment_sum(r.values, r.row_ids(), r.nrows)  # [3., 0., 3.]

    It is a pytree, and has no arithmetic of its own: compute with `values`. A Function's signature
    has its dtype, ragged rank and number of rows, so new row lengths cause no new trace. A new
    total length does compile, unless the Function has `pad=True`.

    Args:
        values: The items of all rows. For ragged rank 2, this is itself a `RaggedArray`.
        row_lengths: A vector of ints that add up to the number of values.
    """

    __slots__ = ("row_lengths", "values")
    values: Any
    row_lengths: Any

    def __init__(self, values: object, row_lengths: object) -> None:
        """Checks that the row lengths are integers that add up to the number of values."""
        if not isinstance(values, RaggedArray):
            values = _as_array(values)
        elif values.ragged_rank > 1:
            raise ValueError("A RaggedArray has ragged rank 1 or 2, not 3.")
        if isinstance(row_lengths, Sequence) and not row_lengths:
            row_lengths = np.zeros(0, np.int32)
        lengths = _as_array(row_lengths)
        if lengths.ndim != 1 or not jnp.issubdtype(lengths.dtype, jnp.integer) or not values.shape:
            raise TypeError(
                "A RaggedArray needs values with at least one axis and a vector of integer row "
                f"lengths, not {array_text(values.shape, values.dtype)} and "
                f"{array_text(lengths.shape, lengths.dtype)}."
            )
        total = values.shape[0]
        if not isinstance(lengths, jax.core.Tracer) and isinstance(total, int):
            known = on_host(lengths)
            if (known < 0).any():
                raise ValueError(f"Row lengths must not be negative, but one is {known.min()}.")
            if known.sum() != total:
                raise ValueError(
                    f"Row lengths must add up to the {total} values, but they add up to "
                    f"{known.sum()}."
                )
        self.values = values
        self.row_lengths = lengths

    @classmethod
    def from_rows(
        cls, rows: Sequence[Any], dtype: Any = None, ragged_rank: int = 1
    ) -> "RaggedArray":
        """Builds a RaggedArray from nested lists, or from a list of arrays that are not traced."""
        if ragged_rank not in (1, 2):
            raise ValueError(f"A RaggedArray has ragged rank 1 or 2, not {ragged_rank}.")
        items = [item for row in rows for item in row]
        values = cls.from_rows(items, dtype) if ragged_rank == 2 else np.asarray(items, dtype)
        return cls(values, [len(row) for row in rows])

    @property
    def ragged_rank(self) -> int:
        """The number of ragged axes: 1 or 2."""
        return 2 if isinstance(self.values, RaggedArray) else 1

    @property
    def flat_values(self) -> Any:
        """The items of the innermost rows."""
        return self.values.values if self.ragged_rank == 2 else self.values

    @property
    def nrows(self) -> Any:
        """The number of rows."""
        return self.row_lengths.shape[0]

    @property
    def shape(self) -> tuple[Any, ...]:
        """The number of rows, `None` for each ragged axis, and then the fixed axes."""
        return (self.nrows, None, *self.values.shape[1:])

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self.values.dtype

    def row_ids(self) -> jax.Array:
        """Returns, for each of `values`, the index of its row."""
        ends = jnp.cumsum(self.row_lengths, dtype=int)
        positions = jnp.arange(self.values.shape[0])
        marks = jnp.zeros_like(positions).at[ends].add(1, mode="drop")
        return jnp.cumsum(marks)

    def with_flat_values(self, values: object) -> "RaggedArray":
        """Returns a RaggedArray with the same row lengths and other items."""
        inner = self.values.with_flat_values(values) if self.ragged_rank == 2 else values
        return RaggedArray(inner, self.row_lengths)

    def tolist(self) -> list[Any]:
        """Returns the rows as nested lists of Python numbers."""
        values = on_host(self.values) if isinstance(self.values, jax.Array) else self.values
        items = values.tolist()
        lengths = on_host(self.row_lengths)
        return [items[end - n : end] for n, end in zip(lengths, lengths.cumsum(), strict=True)]

    def __repr__(self) -> str:
        return f"RaggedArray({self.values!r}, row_lengths={self.row_lengths!r})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        names = ("values", "row_lengths")
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Sequence[object]) -> "RaggedArray":
        ragged = object.__new__(cls)
        ragged.values, ragged.row_lengths = children
        return ragged


def _as_array(value: object) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    if holds_tracer(value):
        return jnp.asarray(value)
    with jax.core.eval_context():
        return on_device(np.array(value))
