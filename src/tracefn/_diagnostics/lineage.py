"""Says why a signature has no trace, from what came before it under the same name."""

import threading
from collections.abc import Hashable

from .._base.bounded import Bounded
from .._base.config import config
from .._base.events import Cause
from .._signatures.differences import Neighbours, differences
from .._signatures.signature import Signature
from .event_log import EventLog

_SIGNATURES_COMPARED = 256
_NAMES_KEPT = 256


class Lineage:
    """The signatures that a Function, and those it replaced, have traced, and what became of them.

    Like its `log`, it outlives the Function, and so holds no body and no array.
    """

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self.origin: Cause | None = None
        """Why it has none of an earlier Function's traces."""
        self._source: Hashable = None
        self._signatures: Neighbours[Signature] = Neighbours(_SIGNATURES_COMPARED)
        self._has_own_signature = False
        self._dropped: Bounded[int, Cause] = Bounded()
        self._lock = threading.RLock()

    def take_over(self, key: Hashable, source: Hashable) -> None:
        """Inherits from the last Function defined under `key`. `source` stands for its code."""
        log, earlier, self._source = self._log, _by_name.pop(key, None), source
        _by_name.put(key, self, _NAMES_KEPT)
        if earlier is None or earlier._log.history is log.history:
            log.inherit(key, ())
            return
        log.inherit(key, earlier._log.all_events())
        self._signatures = earlier._signatures.copy()
        if log.inherited:
            how = "edited" if source != earlier._source else "run again, unchanged"
            if source == earlier._source and earlier._log.options != log.options:
                how = "run again with other options"
            self.origin = Cause("function_redefined", log.name, "its definition", how)

    def start_over(self, origin: Cause) -> None:
        with self._lock:
            self.origin = origin
            self._signatures = Neighbours(_SIGNATURES_COMPARED)
            self._dropped.clear()

    def causes_of(self, signature: Signature) -> list[Cause]:
        """Why no cached trace has this signature."""
        with self._lock:
            dropped = self._dropped.get(hash(signature))
            earlier = self._signatures.nearest(signature)
        if dropped is not None:
            return [dropped]
        changes = [] if earlier is None else differences(earlier, signature)
        origin, log = self.origin, self._log
        if origin is None and hash(signature) in log.history.signatures and earlier != signature:
            origin = Cause("function_redefined", log.name, "its definition", "wrapped again")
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
        if not self._log.is_private:
            self._log.history.signatures.append(hash(signature))

    def note_dropped(self, signature: Signature, cause: Cause) -> None:
        with self._lock:
            self._dropped.put(hash(signature), cause, 4 * config.max_events)


_by_name: Bounded[Hashable, Lineage] = Bounded()
