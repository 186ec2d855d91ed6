"""Names an array in a static field, which makes JAX raise when it compares two calls."""

import re
from collections.abc import Iterator

import jax
import numpy as np

from .._base.compat import is_tree_node
from .._objects.containers import leaves_in
from .._objects.tracebacks import failing_line, failing_scope
from .._objects.trees import Flattener
from .explanation import Explanation

_ITEMS_SEARCHED = 1000


def static_array_card(error: BaseException) -> Explanation | None:
    """For an error that the user's line met inside a library or JAX, if its values hold one."""
    line = failing_line(error)
    if line is None or not isinstance(error, ValueError | TypeError):
        return None
    fields = dict.fromkeys(_fields_with_arrays(_values_in_play(error, line.text)))
    if not fields:
        return None
    heading = (
        f"⚠ `{next(iter(fields))}` is an array in a static field, which JAX compares with `==`"
    )
    return Explanation(heading, notes=["Fix: # make it a field like the other arrays, or a tuple"])


def _values_in_play(error: BaseException, text: str) -> dict[str, object]:
    """The variables on the user's line, and the arguments of the library call on it."""
    scope = failing_scope(error)
    values = {name: scope[name] for name in re.findall(r"\w+", text) if name in scope}
    entry = error.__traceback__
    while entry is not None:
        given = entry.tb_frame.f_locals.get("args")
        if type(given) is tuple:
            values |= {
                type(x).__name__: x for x in given if all(x is not y for y in values.values())
            }
        entry = entry.tb_next
    return values


def _fields_with_arrays(values: dict[str, object]) -> Iterator[str]:
    for name, value in values.items():
        is_data = isinstance(value, list | tuple | dict) and len(value) > _ITEMS_SEARCHED
        if is_data or not is_tree_node(type(value)):
            continue
        flat = Flattener()
        try:
            flat.add(name, value)
        except (TypeError, ValueError):
            continue
        paths = (
            path for path, node in zip(flat.structure().paths, flat.nodes, strict=True) if node
        )
        for path, (node, container) in zip(paths, flat.containers, strict=False):
            static = [
                x
                for x in leaves_in(node.aux)
                if isinstance(x, jax.Array | np.ndarray) and x.size > 1
            ]
            for field, held in getattr(container, "__dict__", {}).items() if static else ():
                if any(part is x for x in static for part in leaves_in(held)):
                    yield f"{path}.{field}"
