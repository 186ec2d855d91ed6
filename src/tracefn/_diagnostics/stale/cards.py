"""The cards for what a cell has used that is out of date."""

from collections.abc import Mapping, Sequence

import jax

from ..._base.events import Cause, EditedCode, value_of
from ..explanation import Explanation
from .reach import is_jit_wrapper
from .staleness import Staleness
from .statement import Findings

_EDITS_SHOWN = 3


def stale_lines(causes: Sequence[Cause]) -> list[str]:
    lines = [_stale_line(cause) for cause in causes[:_EDITS_SHOWN]]
    return lines + [f"and {len(causes) - _EDITS_SHOWN} more"] * (len(causes) > _EDITS_SHOWN)


def _stale_line(cause: Cause) -> str:
    if isinstance(value_of(cause.after), EditedCode):
        return f"still uses the old {cause.path}, which has been edited"
    return f"still uses {cause.path} = {cause.before}, which is now {cause.after}"


def wrappers_of(called: object, namespace: Mapping[str, object]) -> list[str]:
    """The notebook's names for a function under plain `jit`."""
    named = ((name, x) for name, x in list(namespace.items()) if not name.startswith("_"))
    jitted = ((name, x) for name, x in named if is_jit_wrapper(x) and not isinstance(x, type))
    return [name for name, x in jitted if called and getattr(x, "__wrapped__", None) is called]


def stale_cards(findings: Findings, namespace: Mapping[str, object]) -> list[Explanation]:
    cards = [
        _card(staleness, findings, namespace)
        for staleness in dict.fromkeys([*findings.edits, *findings.frozen])
    ]
    return cards + [
        Explanation(
            f"⚠ this cell runs the old code of {name}, which has been edited",
            notes=[f"Fix: # run again the cell that made or imported what comes from `{name}`"],
        )
        for name in findings.superseded
    ]


def _card(staleness: Staleness, findings: Findings, namespace: Mapping[str, object]) -> Explanation:
    """After the first, it is one line."""
    names = wrappers_of(staleness.called(), namespace)
    label = [*names, staleness.name][0] + f" ({staleness.wrapper})" * bool(staleness.wrapper)
    switch = [f"%tracefn fix {name}" for name in names[:1]]
    if volatile := findings.frozen.get(staleness):
        action = volatile.sentence("").removeprefix("`` ")
        paths, lines = {action}, [f"{action}, but only when it is traced"]
        fixes = [f"{line}  # runs the body on each call" for line in switch]
        fixes.append(f"# {volatile.remedy[0].lower()}{volatile.remedy[1:]}")
    else:
        causes = findings.edits[staleness]
        paths, lines = {cause.path for cause in causes}, stale_lines(causes)
        fixes = [_clearing(staleness, names, namespace)]
        fixes += [f"{line}  # follows edits from now on" for line in switch]
    is_repeat = paths <= staleness.said
    staleness.said |= paths
    notes = [f"{'Or: ' if index else 'Fix:'} {fix}" for index, fix in enumerate(fixes)]
    return Explanation(f"⚠ {label} {lines[0]}", notes=() if is_repeat else [*lines[1:], *notes])


def _clearing(staleness: Staleness, names: Sequence[str], namespace: Mapping[str, object]) -> str:
    if names and hasattr(namespace[names[0]], "clear_cache") and not staleness.has_inner_traces:
        return f"{names[0]}.clear_cache()"
    return f"{'import jax; ' * (namespace.get('jax') is not jax)}jax.clear_caches()"
