"""The cards for a function under plain `jax.jit` that keeps compiling, or has gone stale."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from .._base.describe import count
from .._base.events import Cause, Event
from .._base.options import parameter_of
from .explanation import Explanation
from .fixes import joint_advice
from .rows import rows_of
from .storms import THRESHOLD
from .uses import functions_reached
from .watched import Watched
from .wording import python_type

_STALE_SHOWN = 3
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_EXPECTED = ("first_seen", "new_program", "transformation", "unseen", "jax_cache")


def _fix_line(event: Event, repeats: int, watched: Watched) -> str | None:
    """What to do about an event's causes, for code that is written as the watched function is."""
    # A function that is new each time would compile whatever its arguments were.
    cause = min(event.causes, key=lambda cause: cause.kind != "function_redefined")
    if cause.kind == "python_value" and watched.wrapper == "eqx.filter_jit":
        return f"# pass `jnp.asarray({cause.path})`, since Equinox makes every Python value static"
    if cause.kind == "python_value" and python_type(cause.after) in ("int", "float"):
        name = parameter_of(cause.path)
        return f"# take `{name}` out of static_argnums or static_argnames, if no shape needs it"
    if cause.kind == "size" and repeats + 1 >= THRESHOLD and not watched.wrapper.startswith("lax."):
        return "@tracefn.jit(pad=True)"
    if cause.kind == "function_redefined":
        event = dataclasses.replace(event, causes=(cause,))
    advice = joint_advice(event, repeats, watched.signature_of(event))
    return advice and f"{advice.code}{'  #' * ('#' not in advice.code) or ':'} {advice.reason}"


def fix_lines(events: Sequence[Event], watched: Watched) -> list[str]:
    """For the most frequent causes first."""
    alike: dict[frozenset[str], list[Event]] = {}
    for event in events:
        alike.setdefault(frozenset(cause.kind for cause in event.causes), []).append(event)
    ranked = sorted(
        alike, key=lambda kinds: ("function_redefined" not in kinds, -len(alike[kinds]))
    )
    lines = (_fix_line(alike[kinds][0], len(alike[kinds]), watched) for kinds in ranked)
    return [f"Fix: {line}" for line in dict.fromkeys(lines) if line]


def storm_card(watched: Watched, period: str) -> Explanation | None:
    """The card for its recent events, if they are a storm of a kind that is yet to be reported."""
    compiles = sum(event.kind == "compile" for event in watched.recent)
    events = [e for e in watched.recent if any(c.kind not in _EXPECTED for c in e.causes)]
    kinds = frozenset(cause.kind for event in events for cause in event.causes)
    if min(compiles, len(events) + 1) < THRESHOLD or kinds <= watched.said:
        return None
    watched.said |= kinds
    heading = f"⚠ {watched.name} ({watched.wrapper}) compiled {count(compiles, 'time')}{period}"
    return Explanation(heading, rows_of(events), notes=fix_lines(events, watched)[:1])


def stale_lines(causes: Sequence[Cause]) -> list[str]:
    lines = [_stale_line(cause) for cause in causes[:_STALE_SHOWN]]
    return lines + [f"and {len(causes) - _STALE_SHOWN} more"] * (len(causes) > _STALE_SHOWN)


def _stale_line(cause: Cause) -> str:
    if cause.after in ("edited code", "redefined"):
        return f"still uses the old {cause.path}, which has been edited"
    return f"still uses {cause.path} = {cause.before}, which is now {cause.after}"


def stale_card(watched: Watched) -> Explanation | None:
    """The card for the edits that it has missed, unless each has been reported."""
    causes = watched.staleness.changes() if watched.staleness else []
    new = [cause for cause in causes if (cause.path, cause.after) not in watched.said]
    if not new or watched.staleness is None:
        return None
    watched.said.update((cause.path, cause.after) for cause in new)
    first, *others = stale_lines(new)
    names = [name for name in watched.staleness.jitted_by_name() if not name.startswith("_")]
    clear = f"{names[0]}.clear_cache()" if names else "jax.clear_caches()"
    fix = f"Fix: @tracefn.jit follows edits; or {clear}"
    return Explanation(
        f"⚠ {[*names, watched.name][0]} ({watched.wrapper}) {first}", notes=[*others, fix]
    )


def new_alarms(
    functions: Sequence[Watched], cell: str, namespace: Mapping[str, object]
) -> list[Explanation]:
    """What a cell has brought to light. Only the functions that it may have used can be stale."""
    cards: list[Explanation | None] = []
    can_be_stale = any(watched.staleness for watched in functions)
    used = functions_reached(_NAME.findall(cell), namespace) if can_be_stale else set()
    for watched in functions:
        if watched.recent:
            cards.append(storm_card(watched, " in this cell"))
        if watched.staleness and watched.staleness.definition in used:
            cards.append(stale_card(watched))
        watched.recent = []
    return [card for card in cards if card is not None]
