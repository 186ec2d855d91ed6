"""Explains the use of an array that an earlier call donated.

JAX only says that an array has been deleted. We remember the latest donations, so that the error
can name the argument, the Function that it was donated to, and the line.
"""

import collections
import weakref
from collections.abc import Callable, Mapping, Sequence

import jax

from .._compat.jax.messages import is_read_of_deleted_array
from .._objects.source.lines import SourceLine, calling_line
from .._objects.trees import flatten

_Donation = tuple[str, SourceLine | None, list[Callable[[], object]]]
"""The Function's name, the calling line, and weak references to the arrays."""
_donations = collections.deque[_Donation](maxlen=256)


def note_donation(name: str, arguments: Sequence[object]) -> None:
    # An id would not do, since a later array takes that of a freed one.
    arrays = (x for x in arguments if type(x).__weakrefoffset__)  # A number has no weak reference.
    _donations.append((name, calling_line(), list(map(weakref.ref, arrays))))


def explain_use_after_donation(
    error: BaseException, name: str, arguments: Mapping[str, object]
) -> None:
    """Rewrites JAX's error about a deleted array, naming the argument that holds it, if any."""
    for parameter, tree in arguments.items():
        leaves, structure = flatten(tree, parameter)
        for index, leaf in enumerate(leaves):
            concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
            if concrete and leaf.is_deleted():
                error.args = (
                    f"{name}(): `{structure.leaf_path(index)}` {_what_happened_to(leaf)}",
                )
                return
    if is_read_of_deleted_array(error):
        donor = next((f", such as the last one to `{n}`" for n, _, _ in reversed(_donations)), "")
        error.args = (
            f"`{name}` reads an array that has been deleted, or donated to an earlier call{donor}. "
            "Rebind its name to that call's result, or do not donate it.",
        )


def _what_happened_to(array: object) -> str:
    for name, line, references in reversed(_donations):
        if any(reference() is array for reference in references):
            where = f" at {line}" if line else ""
            return (
                f"was deleted when it was donated to `{name}`{where}. Use that call's result in "
                "its place, or do not donate it."
            )
    return "has been deleted, or donated to an earlier call. Use that call's result in its place."
