"""Says why a signature has no trace, from what came before it under the same name."""

import collections
import threading
import types
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from .._base.bounded import Bounded
from .._base.config import config
from .._base.events import Cause, Redefinition
from .._base.modes import XlaSwitch
from .._objects.keys import code_key
from .._signatures.binding import layers
from .._signatures.differences import Neighbours, differences
from .._signatures.looks import Looks, another, defaults_of
from .._signatures.signature import Signature
from .event_log import EventLog

_SIGNATURES_COMPARED = 256
_NAMES_KEPT = 256
_FIRST = Cause("first_call")


class _Source(NamedTuple):
    """What a `def` says, whatever its comments and line numbers. It keeps no default alive."""

    code: Hashable
    defaults: Looks

    @classmethod
    def of(cls, body: object) -> "_Source":
        functions = [layer for layer in layers(body) if isinstance(layer, types.FunctionType)]
        if not functions:
            return cls(None, Looks(None))
        code, defaults = functions[-1].__code__, defaults_of(functions[-1])
        key = code_key(code), code.co_varnames, *defaults
        return cls(key, Looks(types.SimpleNamespace(**defaults)))

    def change_from(self, earlier: "_Source") -> tuple[Redefinition, str | None]:
        """With the edit, if it is one of a default."""
        if self.code != earlier.code:
            return Redefinition.EDITED, None
        if (difference := self.defaults.difference_from(earlier.defaults)) is None:
            return Redefinition.UNCHANGED, None
        name, before, after = difference
        if not name or after == another(before, before):  # Such as an array that was made again.
            return Redefinition.RUN_AGAIN, None
        return Redefinition.EDITED, f"the default of `{name}`: {before} → {after}"


class Lineage:
    """The signatures that a Function has traced, what became of them, and what it replaced.

    Like its `log`, it outlives the Function, and so holds no body and no array.
    """

    def __init__(self, log: EventLog, switch: XlaSwitch) -> None:
        self._log, self._switch = log, switch
        self.origin: Cause | None = None
        """Why it has none of an earlier Function's traces."""
        self._source = _Source.of(None)
        self._defined_with = log.options
        self._signatures: Neighbours[Signature] = Neighbours(_SIGNATURES_COMPARED)
        self._dropped: Bounded[int, Cause] = Bounded()
        self._lock = threading.RLock()

    def take_over(self, key: Hashable, body: object) -> None:
        """Inherits from the last Function defined under `key`: its events, and its XLA switch."""
        log, earlier, self._source = self._log, _by_name.pop(key, None), _Source.of(body)
        _by_name.put(key, self, _NAMES_KEPT)
        if earlier is None or earlier._log.history is log.history:
            log.inherit(key, ())
            return
        log.inherit(key, earlier._log.all_events())
        log.lost_fix = earlier._log.fix_missing_from(log.options)
        lost_fixes.extend([log] if log.lost_fix else [])
        if earlier._defined_with.jit_compile == log.options.jit_compile:
            self._switch.on = earlier._switch.on
        if log.inherited:
            how, edit = self._source.change_from(earlier._source)
            if how is not Redefinition.EDITED and earlier._defined_with != log.options:
                how = Redefinition.OTHER_OPTIONS
            self.origin = Cause("function_redefined", log.name, "its definition", how, edit)

    def start_over(self, origin: Cause) -> None:
        with self._lock:
            self.origin = origin
            self._signatures = Neighbours(_SIGNATURES_COMPARED)
            self._dropped.clear()

    def causes_of(self, signature: Signature, body: Callable[..., object]) -> list[Cause]:
        """Why no cached trace has this signature."""
        with self._lock:
            dropped = self._dropped.get(hash(signature))
            earlier = self._signatures.nearest(signature)
        if dropped is not None:
            return [dropped]
        if earlier is not None and (changes := differences(earlier, signature)):
            return changes
        # A new Function traces whatever its arguments are, so they are no cause.
        return [self._beginning(signature, body) if earlier is None else self.origin or _FIRST]

    def _beginning(self, signature: Signature, body: Callable[..., object]) -> Cause:
        log, origin = self._log, self.origin
        if log.is_private:
            return _FIRST
        before, log.history.looks = log.history.looks, (now := Looks(body))
        is_new_object = origin is not None and origin.kind == "identity"
        if not is_new_object and (origin or hash(signature) not in log.history.signatures):
            return origin or _FIRST
        difference = now.difference_from(before) if before else None
        if origin is not None:
            held = str(difference or "") or None
            return origin if difference is None else replace(origin, kind="object", source=held)
        if difference is not None and difference.name:
            return Cause("closure", *difference)
        return Cause("function_redefined", log.name, "its definition", Redefinition.WRAPPED_AGAIN)

    def remember(self, signature: Signature) -> None:
        """Keeps a traced signature to compare later ones with."""
        for _, leaf in signature.objects():
            leaf.remember()
        with self._lock:
            self._signatures.add(signature, signature)
            self._dropped.pop(hash(signature), None)
        if not self._log.is_private:
            self._log.history.signatures.append(hash(signature))

    def note_dropped(self, signature: Signature, cause: Cause) -> None:
        with self._lock:
            self._dropped.put(hash(signature), cause, 4 * config.max_events)


_by_name: Bounded[Hashable, Lineage] = Bounded()
lost_fixes: collections.deque[EventLog] = collections.deque(maxlen=8)
"""The latest definitions to have undone a fix, for the notebook to tell of."""
