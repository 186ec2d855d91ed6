"""Fixes for a Function's recorded calls, with what those calls would then have cost."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from .._base.describe import count
from .._base.events import Cause, Event
from .._base.exports import public
from .._base.options import Options
from .._signatures.generalizing import (
    most_specific,
    number_leaves,
    relaxed,
    with_dynamic,
    with_named_sizes,
)
from .._signatures.signature import Signature
from .event_log import EventLog, Request
from .wording import advice

_ADVICE_SHOWN = 5
Cost = tuple[int, int]


class Objection(NamedTuple):
    """Why an option that was tried is not offered."""

    option: str
    text: str


@public
@dataclasses.dataclass(frozen=True)
class Fix:
    """A line to write, and the traces and compiles that the recorded calls would have cost."""

    code: str
    reason: str
    traces: int
    compiles: int
    _apply: dataclasses.InitVar[Callable[[], None] | None] = None

    def __post_init__(self, _apply: Callable[[], None] | None) -> None:
        vars(self)["_action"] = _apply

    @property
    def can_apply(self) -> bool:
        """True for a change of options. Any other fix is a change to the user's own code."""
        return vars(self)["_action"] is not None

    def apply(self) -> None:
        """Changes the live Function's options and clears its cache. Keep `code` for next time."""
        if not self.can_apply:
            raise ValueError(f"This fix is a change to make in your own code: {self.code}")
        vars(self)["_action"]()


class Trials(Protocol):
    """Tries other options on a live Function, and applies them."""

    def try_options(
        self, options: Options, requests: Mapping[Signature, Request]
    ) -> Cost | Objection | None: ...

    def apply(self, options: Options) -> None: ...


def find_fixes(log: EventLog, trials: Trials | None = None) -> tuple[list[Fix], list[str]]:
    """The fixes, best first, and why other options are not offered.

    Without `trials` the body never runs, and the fixes are only for showing.
    """
    requests = dict(log.requests)
    objections: dict[str, str] = {}
    events = [event for event in list(log.events) if event.call > log.fixed_at]
    spent = sum(event.kind != "reuse" for event in events)
    causes = [cause for event in events for cause in event.causes]
    guard_traces = sum(
        any(c.kind == "guard" for c in e.causes) for e in events if e.kind == "trace"
    )

    def cost(options: Options) -> Cost | None:
        if trials is not None:
            outcome = trials.try_options(options, requests)
            if not isinstance(outcome, Objection):
                return outcome
            objections[outcome.text] = outcome.option
            return None
        return simulate(options, requests) if _supported(log, options, requests) else None

    def dynamic(names: Sequence[str]) -> Options:
        return dataclasses.replace(log.options, dynamic=(*log.options.dynamic, *names))

    names = _varying_numbers(causes, requests)
    if len(names) > 1 and cost(dynamic(names)) is None:
        names = [name for name in names if cost(dynamic([name])) is not None]
    candidates = [dynamic(names)] if names else []
    size_changes = sum(any(c.kind in ("size", "new_size") for c in e.causes) for e in events)
    if size_changes > 1 and not log.options.pad:
        candidates += [dataclasses.replace(o, pad=True) for o in [log.options, *candidates]]
    fixes, offered = [], []
    for options in candidates:
        predicted = cost(options)
        if predicted and sum(predicted) + guard_traces < spent:
            code, reason = options.as_code(), _reason(log.options, options)
            action = functools.partial(trials.apply, options) if trials else _refuse_unchecked
            offered.append(options)
            fixes.append(Fix(code, reason, predicted[0] + guard_traces, predicted[1], action))
    fixes.sort(key=lambda fix: (fix.compiles, fix.traces))
    pads = any(options.pad != log.options.pad for options in offered)
    solved = {"size", "new_size"} if pads or size_changes == 1 else set()
    covered = names if any(o.dynamic != log.options.dynamic for o in offered) else []
    open_causes = [
        cause
        for cause in causes
        if cause.kind not in solved
        and not (cause.kind == "python_value" and _parameter(cause) in covered)
    ]
    fixes += itertools.islice(_advice(events, open_causes), _ADVICE_SHOWN)
    return fixes, [text for text, option in objections.items() if not (pads and option == "pad")]


def _refuse_unchecked() -> None:
    raise ValueError("This fix has not been checked. Take one from the Function's `fixes()`.")


def _reason(before: Options, after: Options) -> str:
    added = ", ".join(f"`{name}`" for name in after.dynamic if name not in before.dynamic)
    parts = [f"passes {added} at run time"] if added else []
    return " and ".join(
        parts + ["pads sizes to a few buckets, exactly"] * (after.pad != before.pad)
    )


def _parameter(cause: Cause) -> str:
    return cause.path.replace("[", ".").partition(".")[0]


def _varying_numbers(causes: Sequence[Cause], requests: Collection[Signature]) -> list[str]:
    # A flag is left alone: as an array it would no longer be `True`, nor add up as a number.
    numbers = (c for c in causes if c.kind == "python_value" and c.after not in ("True", "False"))
    names = dict.fromkeys(map(_parameter, numbers))
    return [name for name in names if len(_values(requests, name)) > 1]


def _values(requests: Collection[Signature], name: str) -> set[tuple[object, ...]]:
    return {tuple(s.leaf_keys[i] for i in number_leaves(s, [name])) for s in requests}


def _advice(events: Sequence[Event], causes: Sequence[Cause]) -> Iterator[Fix]:
    """One piece for each kind of change under each name, such as all the parts of one optimiser."""
    groups: dict[tuple[str, str], list[Cause]] = {}
    for cause in causes:
        groups.setdefault((cause.kind, _parameter(cause)), []).append(cause)
    for group, members in sorted(groups.items(), key=lambda item: -len(item[1])):
        one_path = len({cause.path for cause in members}) == 1
        line = advice(members[0] if one_path else dataclasses.replace(members[0], path=group[1]))
        if line is None:
            continue
        left: collections.Counter[str] = collections.Counter()
        gone = False
        for event in events:
            if [cause.kind for cause in event.causes] != ["new_program"]:
                gone = {(cause.kind, _parameter(cause)) for cause in event.causes} == {group}
            left[event.kind] += not gone
        yield Fix(*line, max(left["trace"], 1), left["compile"])


def _supported(log: EventLog, options: Options, requests: dict[Signature, Request]) -> bool:
    """Whether the recorded programs alone show that `options` would work."""
    added = [name for name in options.dynamic if name not in log.options.dynamic]
    shapes = collections.defaultdict(set)
    for exact, request in requests.items():
        shapes[with_dynamic(exact, added)].add(request.shape)
    if added and any(len(group) > 1 or None in group for group in shapes.values()):
        return False
    for name in added:  # Numbers that never varied would become run-time values too, untried.
        columns = itertools.zip_longest(*_values(requests, name))
        if any(len(set(column)) == 1 for column in columns):
            return False
    return options.pad == log.options.pad or _looks_paddable(requests.values())


def _looks_paddable(requests: Collection[Request]) -> bool:
    from .._shapes.padding import COVERED_PRIMITIVES

    outlines = collections.defaultdict(list)
    for request in requests:
        outlines[tuple(name for name, _ in request.outline)].append(request.outline)
    alike = max(outlines.values(), key=len)
    varying = {steps[0][0] for steps in zip(*alike, strict=True) if len(set(steps)) > 1}
    return 2 * len(alike) > len(requests) and varying <= COVERED_PRIMITIVES


def simulate(options: Options, requests: dict[Signature, Request]) -> Cost:
    """The cost of the recorded calls under `options`, if every trace works as hoped."""
    from .._shapes.padding import bucket

    traced: dict[Signature, list[Signature]] = {}
    general: list[Signature] = []
    programs = collections.defaultdict(set)
    for exact, request in requests.items():
        wanted = with_dynamic(request.signature, options.dynamic)
        actual = with_dynamic(exact, options.dynamic)
        served = wanted if wanted in traced else most_specific(general, wanted)
        if served is None:
            served = relaxed(wanted, traced) if options.relaxes else wanted
            traced[served] = []
            general += [served] * served.is_general
        pattern = next((pattern for pattern in traced[served] if pattern.accepts(actual)), None)
        if pattern is None:
            pattern = with_named_sizes(served, actual)
            traced[served].append(pattern)
        sizes = list((pattern.sizes_in(actual) or {}).values())
        if options.pad:
            sizes = [bucket(size, None if options.pad is True else options.pad) for size in sizes]
        # Programs that differ only in constants share two executables between them.
        family = pattern if pattern.is_general or request.shape is None else request.shape
        programs[family, *sizes].add(pattern)
    compiles = sum(min(len(family), 2) for family in programs.values())
    return sum(map(len, traced.values())), compiles if options.jit_compile else 0


def cost_text(fix: Fix) -> str:
    return f"{count(fix.traces, 'trace')} and {count(fix.compiles, 'compile')}"
