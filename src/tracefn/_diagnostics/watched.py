"""The record of one function that does not use tracefn."""

import collections
import contextlib

from .._base.bounded import Bounded
from .._base.config import config
from .._base.events import Cause, Event
from .._execution.placement import Placements, placement_causes, placements
from .._objects.keys import Identity, any_tracer
from .._objects.source_lines import SourceLine
from .._signatures.differences import Neighbours, differences
from .._signatures.signature import Signature
from .jitted_calls import JittedCall
from .staleness import Staleness
from .wording import MADE_AFRESH

_SIGNATURES_COMPARED = 64


class Watched:
    """One jitted function, or one line of eager code."""

    def __init__(self, name: str, line: SourceLine | None, wrapper: str) -> None:
        self.name, self.line, self.wrapper = name, line, wrapper
        self.recent: list[Event] = []
        """The events since the watch was last asked for alarms."""
        self.said: set[object] = set()
        """What has been reported of this definition."""
        self.staleness: Staleness | None = None
        self.signatures: Bounded[Signature, None] = Bounded()
        """Those of the present definition."""
        self._code: Identity | None = None
        self._called: Identity | None = None
        self.traces = self.compiles = 0
        self.seconds = 0.0
        self.events: collections.deque[Event] = collections.deque(maxlen=config.max_events)
        self._definition: Identity | None = None
        self._signatures = Neighbours[Signature](_SIGNATURES_COMPARED)
        self._placements: Bounded[Signature, Placements] = Bounded()
        self._awaits_compile = self._is_redefined = False
        self.at_definition = 0, 0
        """The traces and compiles of earlier definitions."""

    def add(self, kind: str, seen: JittedCall, seconds: float, from_disk: bool) -> None:
        if kind == "trace" and self._code != (
            code := Identity(getattr(seen.definition, "__code__", self))
        ):
            self._start_definition(code)
        causes = self._trace_causes(seen) if kind == "trace" else self._compile_causes(seen)
        self.traces += kind == "trace"
        self.compiles += kind == "compile"
        self.seconds += seconds
        self.line = seen.line or self.line
        self._awaits_compile = kind == "trace"
        self._called = Identity(seen.called, may_keep=False)
        text = seen.call.exact.brief if seen.call else ""
        self.events.append(Event(kind, text, tuple(causes), seconds, from_disk=from_disk))
        self.recent = [*self.recent[-config.max_events :], self.events[-1]]
        if kind == "trace" and seen.call is not None:
            self.signatures.put(seen.call.exact, None, config.max_cached_traces)
            self._note_surroundings(seen, seen.call.exact)

    def signature_of(self, event: Event) -> Signature | None:
        """That of an event's call, if only one reads as it does."""
        found = [signature for signature in self.signatures if signature.brief == event.signature]
        return found[0] if len(found) == 1 else None

    def _start_definition(self, code: Identity) -> None:
        self._is_redefined, self._code = self._code is not None, code
        self.at_definition = self.traces, self.compiles
        self.said.clear()
        self.signatures.clear()

    def _note_surroundings(self, seen: JittedCall, signature: Signature) -> None:
        # A loop's body, or a function that is made afresh, is seldom there to be called again.
        causes = self.events[-1].causes
        if self.wrapper.startswith("lax.") or any(c.after == MADE_AFRESH for c in causes):
            self.staleness = None
            return
        if self.staleness is None or not self.staleness.is_of(seen.called):
            self.staleness = Staleness(seen)
        with contextlib.suppress(Exception):  # Watching must not break a call.
            self.staleness.note_trace(signature)

    def _trace_causes(self, seen: JittedCall) -> list[Cause]:
        earlier_definition, self._definition = self._definition, Identity(seen.definition)
        is_redefined, self._is_redefined = self._is_redefined, False
        if seen.call is None:
            return [Cause("unseen")]
        signature = seen.call.exact
        earlier = self._signatures.nearest(signature)
        for _, leaf in signature.objects():
            leaf.remember()
        self._signatures.add(signature, signature)
        if earlier is None:
            return [Cause("unseen" if self.compiles else "first_seen")]
        changes = differences(earlier, signature)
        if earlier_definition != self._definition:
            how = "run again" if is_redefined else MADE_AFRESH
            return [Cause("function_redefined", self.name, "its definition", how), *changes]
        if changes or self.wrapper.startswith("lax."):
            return changes or [Cause("unseen")]
        is_wrapped_anew = (
            self._called != Identity(seen.called, may_keep=False) or self.wrapper != "jax.jit"
        )
        wrapped = Cause("function_redefined", self.name, "its definition", "wrapped again")
        return [wrapped if is_wrapped_anew else Cause("jax_cache")]

    def _compile_causes(self, seen: JittedCall) -> list[Cause]:
        if seen.definition is None:
            return [Cause("eager")]
        if seen.call is None:
            return [Cause("new_program" if self._awaits_compile else "unseen")]
        call = seen.call
        before, now = self._placements.get(call.exact), placements(call.leaves)
        self._placements.put(call.exact, now, _SIGNATURES_COMPARED)
        if self._awaits_compile:
            return [Cause("new_program")]
        if any_tracer(call.leaves):
            return [Cause("transformation")]
        moved = before and placement_causes(before, now, call.exact.structure.leaf_path)
        return moved or [Cause("jax_cache" if before else "unseen")]
