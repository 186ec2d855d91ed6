"""Refuses a NumPy argument that a call would treat otherwise than plain Python does.

The body gets a JAX array in its place, and one trace serves both kinds. So the trace notes which
arguments it edits in place, and each call tests its own.
"""

from collections.abc import Collection, Sequence

import numpy as np

from .._objects.trees import Structure
from .._objects.wide_numbers import wrapping_int
from .._state.numpy_edits import note_edit


def require_faithful(
    name: str,
    structure: Structure,
    leaves: Sequence[object],
    edited: Collection[int],
    narrowed: Collection[int],
) -> None:
    """Raises if a NumPy leaf is `edited`, or is `narrowed` to 32 bits and does not fit."""
    for index in edited:
        note_edit(leaves[index])  # It may stand for an outer Function's argument.
        if isinstance(leaves[index], np.ndarray):
            raise ValueError(
                f"`{name}` edits its argument `{structure.leaf_path(index)}` in place, and the "
                "caller's NumPy array would never show that. Write `a = a + b` for `a += b` and "
                "return the result, or pass a JAX array."
            )
    for index in narrowed:
        if (number := wrapping_int(leaves[index])) is not None:
            raise OverflowError(
                f"{name}(): `{structure.leaf_path(index)}` holds {number}, which does not fit in "
                "32 bits. Turn on `jax_enable_x64`, or cast it with `.astype`."
            )
