"""The cards for a function under plain `jax.jit` that keeps compiling, or has gone stale."""

import re
from collections.abc import Mapping, Sequence

from .._base.describe import count
from .._base.events import Cause, EditedCode, value_of
from .explanation import Count, Explanation
from .jitted import Jitted
from .owner_advice import advice_lines
from .rows import rows_of
from .storms import THRESHOLD
from .uses import functions_reached
from .views import Share, View

_STALE_SHOWN = 3
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_EXPECTED = ("first_seen", "new_program", "transformation", "unknown")


def storm_card(watched: Jitted, share: Share, period: str) -> Explanation | None:
    """The card for its recent events, if they are a storm of a kind that is yet to be reported."""
    compiles = share.compiles
    events = [e for e in share.events if any(c.kind not in _EXPECTED for c in e.causes)]
    kinds = frozenset(cause.kind for event in events for cause in event.causes)
    if min(compiles, len(events) + 1) < THRESHOLD or kinds <= watched.said:
        return None
    watched.said |= kinds
    heading = f"⚠ {watched.name} ({watched.wrapper}) compiled {count(compiles, 'time')}{period}"
    counts = [Count("alarm", watched.label, "compiles", compiles)]
    return Explanation(heading, rows_of(events), (), advice_lines(watched, events)[:1], counts)


def stale_lines(causes: Sequence[Cause]) -> list[str]:
    lines = [_stale_line(cause) for cause in causes[:_STALE_SHOWN]]
    return lines + [f"and {len(causes) - _STALE_SHOWN} more"] * (len(causes) > _STALE_SHOWN)


def _stale_line(cause: Cause) -> str:
    if isinstance(value_of(cause.after), EditedCode):
        return f"still uses the old {cause.path}, which has been edited"
    return f"still uses {cause.path} = {cause.before}, which is now {cause.after}"


def stale_card(watched: Jitted) -> Explanation | None:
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
    functions: Sequence[Jitted], view: View, cell: str, namespace: Mapping[str, object]
) -> list[Explanation]:
    """What a cell has brought to light. Only the functions that it may have used can be stale."""
    cards: list[Explanation | None] = []
    can_be_stale = any(watched.staleness for watched in functions)
    used = functions_reached(_NAME.findall(cell), namespace) if can_be_stale else set()
    for watched in functions:
        if watched in view.shares:
            cards.append(storm_card(watched, view.shares[watched], " in this cell"))
        if watched.staleness and watched.staleness.definition in used:
            cards.append(stale_card(watched))
    return [card for card in cards if card is not None]
