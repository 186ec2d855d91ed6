"""One Function's counts and events, and what it inherits from those that had its name."""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .._base.bounded import Bounded
from .._base.config import config
from .._base.events import Cause, Event
from .._base.modes import XlaSwitch
from .._base.observers import observers
from .._base.options import Options
from .._signatures.differences import Neighbours, differences
from .._signatures.signature import Signature
from .storms import CallHistory

_SIGNATURES_COMPARED = 256
_LEDGERS_KEPT = 256


class Request(NamedTuple):
    """A call that traced or compiled, and what is known of its program without running the body."""

    signature: Signature
    shape: int | None = None
    """Equal for programs that differ only in scalar constants."""
    outline: Sequence[tuple[str, int]] = ()


class Ledger:
    """It outlives its Function, so it holds neither the body nor any array."""

    def __init__(
        self, name: str, options: Options, switch: XlaSwitch, history: CallHistory
    ) -> None:
        self.name = name
        self.options = options
        self.switch = switch
        self.history = history
        self.calls = self.traces = self.compiles = 0
        self.recompiles = 0
        """The compiles that no trace accounts for."""
        self.seconds = 0.0
        self.events: collections.deque[Event] = collections.deque()
        self.inherited: tuple[Event, ...] = ()
        self.requests: Bounded[Signature, Request] = Bounded()
        """By exact signature."""
        self.partly_guarded: dict[str, None] = {}
        self.spell: Callable[[Options], str] = Options.as_decorator
        """Writes options the way that the user defined the Function."""
        self.owner: Callable[[], Any] = lambda: None
        """A weak reference to the dispatcher, which checks and applies fixes."""
        self.origin: Cause | None = None
        """Why it has none of an earlier Function's traces."""
        self.fixed_at = -1
        """The number of calls when a fix was last applied."""
        self.is_quiet = False
        """Whether a notebook leaves its events out of the notes."""
        self.is_private = False
        """Set for a rehearsal, of which nobody hears."""
        self.lineage: Hashable = None
        """The name under which it takes over from earlier definitions."""
        self.source: Hashable = None
        self._signatures: Neighbours[Signature] = Neighbours(_SIGNATURES_COMPARED)
        self._has_own_signature = False
        self._dropped: Bounded[int, Cause] = Bounded()
        self._lock = threading.RLock()

    def take_over(self, key: Hashable, source: Hashable) -> None:
        """Inherits from the last Function defined under `key`. `source` stands for its code."""
        earlier = _by_name.pop(key, None)
        _by_name[key], self.lineage, self.source = self, key, source
        if len(_by_name) > _LEDGERS_KEPT:
            del _by_name[next(iter(_by_name))]
        if earlier is None or earlier.history is self.history:
            return
        self.inherited = earlier.all_events()
        self._signatures = earlier._signatures.copy()
        if self.inherited:
            how = "edited" if source != earlier.source else "run again, unchanged"
            if source == earlier.source and earlier.options != self.options:
                how = "run again with other options"
            self.origin = Cause("function_redefined", self.name, "its definition", how)

    def start_over(self, origin: Cause) -> None:
        """After a fix: the calls so far say nothing about the new options."""
        with self._lock:
            self.origin = origin
            self.fixed_at = self.calls
            self.requests.clear()
            self._signatures = Neighbours(_SIGNATURES_COMPARED)
            self._dropped.clear()
            self.history.forget_misses()

    def all_events(self) -> tuple[Event, ...]:
        with self._lock:
            return (*self.inherited, *self.events)[-config.max_events :]

    def causes_of(self, signature: Signature) -> list[Cause]:
        """Why no cached trace has this signature."""
        with self._lock:
            dropped = self._dropped.get(hash(signature))
            earlier = self._signatures.nearest(signature)
        if dropped is not None:
            return [dropped]
        changes = [] if earlier is None else differences(earlier, signature)
        origin = self.origin
        if origin is None and hash(signature) in self.history.signatures and earlier != signature:
            origin = Cause("function_redefined", self.name, "its definition", "wrapped again")
        if origin is not None and not (self._has_own_signature and changes):
            return [origin, *changes]
        return changes or [Cause("first_call")]

    def remember(self, signature: Signature) -> None:
        """Keeps a traced signature to compare later ones with."""
        for _, leaf in signature.objects():
            leaf.remember()
        with self._lock:
            self._signatures.add(signature, signature)
            self._has_own_signature = True
            self._dropped.pop(hash(signature), None)
        if not self.is_private:
            self.history.signatures.append(hash(signature))

    def note_dropped(self, signature: Signature, cause: Cause) -> None:
        with self._lock:
            self._dropped.put(hash(signature), cause, 4 * config.max_events)

    def note_request(self, exact: Signature, request: Request) -> None:
        with self._lock:
            self.requests.put(exact, request, config.max_events)

    def record(self, event: Event, is_recompile: bool = False) -> None:
        with self._lock:
            self.traces += event.kind == "trace"
            self.compiles += event.kind == "compile"
            self.recompiles += is_recompile
            self.seconds += event.seconds
            self.events.append(event)
            while len(self.events) > config.max_events:
                self.events.popleft()
        if not self.is_private:
            active.put(self, None, _LEDGERS_KEPT)
            for observer in list(observers):
                observer.recorded(self, event)


_by_name: dict[Hashable, Ledger] = {}
active: Bounded[Ledger, None] = Bounded()
"""The latest ledgers to have had an event."""
