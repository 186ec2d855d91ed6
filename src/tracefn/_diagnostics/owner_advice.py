"""What to do about the compiles of an owner that is no Function."""

import collections
import dataclasses
from collections.abc import Sequence

from .._base.events import Event, is_number
from .._base.options import parameter_of
from .fixes import joint_advice
from .jitted import Jitted
from .owners import Owner
from .storms import THRESHOLD


def advice_lines(owner: Owner, events: Sequence[Event]) -> list[str]:
    """For the most frequent causes first."""
    if isinstance(owner, Jitted):
        lines = _for_a_function(owner, events)
    else:
        lines = _for_single_operations(owner, events) if owner.kind != "function" else []
    return [f"Fix: {line}" for line in dict.fromkeys(lines) if line]


def _for_single_operations(owner: Owner, events: Sequence[Event]) -> list[str | None]:
    kinds = collections.Counter(cause.kind for event in events for cause in event.causes)
    if kinds["eager_loop"] >= 2:
        return ["# put the step that makes this call under `jax.jit`, which then compiles it once"]
    if kinds["eager_sizes"]:
        return [
            "# keep the array at its full size and fill it with `.at[i].set`, or use NumPy: "
            "`jit` too compiles for each size"
        ]
    if kinds["eager"] >= THRESHOLD and owner.kind == "eager":
        return ["# put these operations under `jax.jit`, which compiles them as one for each shape"]
    return []


def _for_a_function(owner: Jitted, events: Sequence[Event]) -> list[str | None]:
    alike: dict[frozenset[str], list[Event]] = {}
    for event in events:
        alike.setdefault(frozenset(cause.kind for cause in event.causes), []).append(event)
    ranked = sorted(
        alike, key=lambda kinds: ("function_redefined" not in kinds, -len(alike[kinds]))
    )
    return [_fix_line(alike[kinds][0], len(alike[kinds]), owner) for kinds in ranked if kinds]


def _fix_line(event: Event, repeats: int, owner: Jitted) -> str | None:
    """What to do about an event's causes, for code that is written as the owner is."""
    # A function that is new each time would compile whatever its arguments were.
    cause = min(event.causes, key=lambda cause: cause.kind != "function_redefined")
    if cause.kind == "python_value" and owner.wrapper == "eqx.filter_jit":
        return f"# pass `jnp.asarray({cause.path})`, since Equinox makes every Python value static"
    if cause.kind == "python_value" and is_number(cause.after):
        name = parameter_of(cause.path)
        return f"# take `{name}` out of static_argnums or static_argnames, if no shape needs it"
    if cause.kind == "size" and repeats + 1 >= THRESHOLD and not owner.wrapper.startswith("lax."):
        return "@tracefn.jit(pad=True)"
    if cause.kind == "function_redefined":
        event = dataclasses.replace(event, causes=(cause,))
    advice = joint_advice(event, repeats, owner.signature_of(event))
    return advice and f"{advice.code}{'  #' * ('#' not in advice.code) or ':'} {advice.reason}"
