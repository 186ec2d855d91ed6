"""Fixes for a Function's recorded calls, with what those calls would then have cost."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from .._base.describe import count
from .._base.errors import WouldRunBody
from .._base.events import Cause, Event, value_of
from .._base.exports import public
from .._base.options import Options, parameter_of
from .._signatures.generalizing import number_leaves
from .._signatures.signature import Signature
from .advice import Advice, advice_for
from .event_log import Cost, EventLog, Objection, Request
from .slice_rewrites import without_slices

_ADVICE_SHOWN = 5
_PATHS_SPELT_OUT = 3
_SIZES = ("size", "new_size")
# These only say more of another cause.
_REMARKS = ("relaxed", "fallback", "size_range", "new_program")


@public
@dataclasses.dataclass(frozen=True)
class Fix:
    """A line to write, and the traces and compiles that the recorded calls would have cost.

    One that only changes options can be applied to the live Function.

        best = step.fixes()[0]
        print(best.code)
        if best.can_apply:
            best.apply()
    """

    code: str
    reason: str
    traces: int
    compiles: int
    _apply: dataclasses.InitVar[Callable[[], None] | None] = None
    _is_checked: dataclasses.InitVar[bool] = False

    def __post_init__(self, _apply: Callable[[], None] | None, _is_checked: bool) -> None:
        vars(self).update(_action=_apply, _checked=_is_checked)

    @property
    def can_apply(self) -> bool:
        """True for a change of options. Any other fix is a change to the user's own code."""
        return vars(self)["_action"] is not None

    @property
    def is_checked(self) -> bool:
        """Whether the counts come from trying it on the recorded calls, or are estimates."""
        return bool(vars(self).get("_checked"))

    def apply(self) -> None:
        """Changes the live Function's options and clears its cache. Keep `code` for next time."""
        if not self.can_apply:
            raise ValueError(f"This fix is a change to make in your own code: {self.code}")
        vars(self)["_action"]()


def outcome(fix: Fix) -> str:
    """Why a fix helps, and by how much if that was checked."""
    if not fix.is_checked:
        return fix.reason
    compiles = f" and {count(fix.compiles, 'compile')}" * bool(fix.compiles)
    return f"{fix.reason}: these calls would have made {count(fix.traces, 'trace')}{compiles}"


def find_fixes(log: EventLog, may_try: bool) -> tuple[list[Fix], list[str]]:
    """The fixes, best first, and notes on the options that are not offered.

    Options are tried by tracing the body. Unless it `may_try`, only earlier trials count.
    """
    search = _Search(log, may_try)
    fixes = search.option_fixes()
    if log.cell is not None:  # Advice would name a region's parameters, which the user never wrote.
        return fixes, search.notes()
    return [*fixes, *search.rewrites(), *search.advice()], search.notes()


class _Search:
    """One look for the fixes of the calls since the last one was applied."""

    def __init__(self, log: EventLog, may_try: bool) -> None:
        self._log, self._may_try, self._options = log, may_try, log.options
        self._requests = dict(log.requests)
        self._events = [event for event in list(log.events) if event.call > log.fixed_at]
        self._spent = collections.Counter(event.kind for event in self._events)
        self._objections: dict[Objection, None] = {}
        self._in_the_way: dict[str, str] = {}
        """The line that needs the value at each path."""
        self._untried: list[Options] = []
        self._settled: set[tuple[str, str]] = set()
        """The kinds of cause, each with a parameter or else for all, that need no advice."""

    def _cost(self, options: Options) -> Cost | None:
        trials = self._log.trials
        try:
            if trials is None:
                raise WouldRunBody
            found = trials.try_options(options, self._requests, self._may_try)
        except WouldRunBody:
            self._untried.append(options)
            return None
        if isinstance(found, Objection):
            self._objections[found] = None
            if found.line:
                self._in_the_way[options.dynamic[-1]] = found.line
            return None
        return found

    def _with_dynamic(self, paths: Sequence[str]) -> Options:
        return dataclasses.replace(self._options, dynamic=(*self._options.dynamic, *paths))

    def _candidates(self) -> list[Options]:
        causes = [cause for event in self._events for cause in event.causes]
        paths = _varying_numbers(causes, self._requests, by_path=self._options.jit is None)
        if self._log.cell is not None:  # A region makes its numbers inputs by itself.
            paths = []
        fails = len(paths) > 1 and self._cost(self._with_dynamic(paths)) is None
        if fails and not self._untried:
            paths = [path for path in paths if self._cost(self._with_dynamic([path]))]
        candidates = [self._with_dynamic(paths)] if paths else []
        resized = sum(any(c.kind in _SIZES for c in event.causes) for event in self._events)
        if resized > 1 and not self._options.pad:
            candidates += [dataclasses.replace(o, pad=True) for o in [self._options, *candidates]]
        if options := _for_a_short_batch(self._options, self._requests):
            candidates.append(options)
        return candidates

    def option_fixes(self) -> list[Fix]:
        traces = (event for event in self._events if event.kind == "trace")
        unavoidable = sum(any(cause.kind == "guard" for cause in event.causes) for event in traces)
        spent, fixes = self._spent["trace"] + self._spent["compile"], []
        for options in self._candidates():
            cost = self._cost(options)
            saves = cost is not None and cost.traces + cost.compiles + unavoidable < spent
            if saves or options in self._untried:
                self._settled.update(("python_value", parameter_of(p)) for p in options.dynamic)
                self._settled.update((kind, "") for kind in _SIZES if options.pad)
            if cost and saves and self._log.trials:
                apply = functools.partial(self._log.trials.apply, options)
                counts = cost.traces + unavoidable, cost.compiles
                reason = _reason(self._options, options)
                fixes.append(Fix(options.as_code(), reason, *counts, apply, cost.is_checked))
        return sorted(fixes, key=lambda fix: (fix.compiles, fix.traces))

    def rewrites(self) -> Iterator[Fix]:
        for path, line in self._in_the_way.items():
            if advice := without_slices(line, path):
                self._settled.add(("python_value", parameter_of(path)))
                left = self._left_without({("python_value", parameter_of(path))})
                yield Fix(*advice, *left)

    def notes(self) -> list[str]:
        pads = ("size", "") in self._settled
        notes = [o.text for o in self._objections if not (pads and o.option == "pad")]
        for options in self._untried[-1:]:
            way = f"`%tracefn fix {self._log.name}` or `fixes()` runs the body to check"
            notes.append(f"`{options.as_code()}` may help. {way}.")
        return notes

    def advice(self) -> list[Fix]:
        """Causes that came together get one line, since mending only one would save nothing."""
        alike: dict[frozenset[tuple[str, str]], list[Event]] = {}
        for event in self._events:
            if groups := _grouped(event):
                alike.setdefault(frozenset(groups), []).append(event)
        by_call = {request.call: exact for exact, request in self._requests.items()}
        fixes: dict[str, Fix] = {}
        for keys, events in sorted(alike.items(), key=lambda item: -len(item[1])):
            if any(key in self._settled or (key[0], "") in self._settled for key in keys):
                continue
            # A signature is kept with its latest call, which for a placement is not the first.
            signature = next(filter(None, (by_call.get(e.call) for e in events)), None)
            is_own = events[0].call in by_call or events[0].kind == "compile"
            if line := joint_advice(events[0], len(events), signature if is_own else None):
                fixes.setdefault(line.code, Fix(*line, *self._left_without(keys)))
        return list(fixes.values())[:_ADVICE_SHOWN]

    def _left_without(self, keys: Collection[tuple[str, str]]) -> tuple[int, int]:
        """An estimate of the traces and compiles that other causes account for."""
        left, is_gone = collections.Counter[str](), False
        for event in self._events:
            if groups := _grouped(event):
                is_gone = groups.keys() <= set(keys)
            left[event.kind] += not is_gone
        return max(left["trace"], 1), max(left["compile"], bool(self._spent["compile"]))


def _grouped(event: Event) -> dict[tuple[str, str], list[Cause]]:
    groups: dict[tuple[str, str], list[Cause]] = {}
    for cause in event.causes:
        if cause.kind not in _REMARKS:
            groups.setdefault((cause.kind, parameter_of(cause.path)), []).append(cause)
    return groups


def joint_advice(event: Event, repeats: int, signature: Signature | None) -> Advice | None:
    """One line for all of an event's causes, if each has one."""
    found = [advice_for(causes, repeats, signature) for causes in _grouped(event).values()]
    parts = list(dict.fromkeys(filter(None, found)))
    if not parts or not all(found):
        return None
    code = "; ".join(part.code for part in parts if not part.code.startswith("#"))
    words = "; ".join(part.code[2:] for part in parts if part.code.startswith("#"))
    reason = "; ".join(dict.fromkeys(part.reason for part in parts))
    return Advice("  ".join(filter(None, [code, words and f"# {words}"])), reason)


def _for_a_short_batch(options: Options, requests: Mapping[Signature, Request]) -> Options | None:
    """After full batches and a shorter one: open the batch axis at once, with one bucket."""
    if len(requests) != 2 or options.jit or options.spelling or options.input_signature:
        return None
    (full, first), (short, last) = sorted(requests.items(), key=lambda item: item[1].call)
    general = full.merged_with(short)
    sizes = {(axis, size) for _, axis, size in general.open_sizes(full)}
    if last.call - first.call < 2 or len(sizes) != 1 or not general.accepts(short):
        return None
    ((axis, size),) = sizes
    if axis or any(other >= size for _, _, other in general.open_sizes(short)):
        return None
    opened = {general.structure.leaf_path(i): a for i, a in general.arrays() if a.is_general}
    if not opened.keys() <= set(general.structure.names):
        return None
    specs = {name: leaf.spec() for name, leaf in opened.items()}
    return dataclasses.replace(options, input_signature=specs, pad=(size,))


def _reason(before: Options, after: Options) -> str:
    if after.input_signature != before.input_signature:
        return "pads the short batch to the size of the others, exactly"
    added = ", ".join(f"`{name}`" for name in after.dynamic if name not in before.dynamic)
    parts = [f"passes {added} at run time"] if added else []
    return " and ".join(
        parts + ["pads sizes to a few buckets, exactly"] * (after.pad != before.pad)
    )


def _varying_numbers(
    causes: Sequence[Cause], requests: Mapping[Signature, Request], by_path: bool
) -> list[str]:
    """Their paths where those are few, since other numbers beside them may be sizes."""
    under: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for cause in causes:
        # A flag is left alone: as an array it would no longer be `True`, nor add up as a number.
        if (
            cause.kind == "python_value"
            and getattr(value_of(cause.after), "type_name", "") != "bool"
        ):
            under[parameter_of(cause.path)][cause.path] = None
    paths: list[str] = []
    for name, inner in under.items():
        is_short = by_path and len(inner) <= _PATHS_SPELT_OUT and "…" not in "".join(inner)
        paths += inner if is_short else [name]
    return [path for path in paths if len(_values(requests, path)) > 1]


def _values(requests: Collection[Signature], path: str) -> set[tuple[object, ...]]:
    return {tuple(s.leaf_keys[i] for i in number_leaves(s, [path])) for s in requests}
