"""Notices that a function under plain `jax.jit` was traced with values that have since changed."""

import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from .._base.compat import has_no_traces
from .._base.events import Cause
from .._guards.guards import Guards, changes_between
from .._guards.origins import Use
from .._guards.reads import Observation
from .._objects.keys import Identity, reference
from .._signatures.binding import layers
from .._signatures.signature import Signature
from .jitted_calls import JittedCall

_SURVEYS_KEPT = 8
_LARGEST_COMPARED_BYTES = 1 << 24


class _Survey:
    """What some of a function's traces read."""

    def __init__(self, guards: Guards, signature: Signature) -> None:
        self.traced = guards.reads.observations
        self.signature = signature
        self.signatures: set[Hashable] = {signature}
        self.hold = guards.hold
        self.causes: list[Cause] = []


class Staleness:
    """The surroundings in which one jitted function was traced. It keeps the function weakly."""

    def __init__(self, seen: JittedCall) -> None:
        self._name = seen.name
        self._called: Callable[[], Any] = reference(seen.called)
        self._surveys: list[_Survey] = []
        if type(seen.called).__weakrefoffset__ and not isinstance(seen.called, types.MethodType):
            weakref.finalize(seen.called, self._surveys.clear).atexit = False

    def is_of(self, called: object) -> bool:
        return self._called() is not None and bool(self._called() == called)

    def _guards(self, signature: Signature) -> Guards:
        return Guards(self._called(), self._name, signature, weak_self=True, keeps_values=False)

    def note_trace(self, signature: Signature) -> None:
        for survey in self._surveys:  # Its earlier trace must have been cleared.
            survey.signatures.discard(signature)
        self._surveys[:] = [survey for survey in self._surveys if survey.signatures][
            -_SURVEYS_KEPT:
        ]
        latest = self._surveys[-1] if self._surveys else None
        is_alike = latest and _object_keys(latest.signature) == _object_keys(signature)
        if latest and is_alike and not latest.causes and latest.hold():
            latest.signatures.add(signature)
        else:
            self._surveys.append(_Survey(self._guards(signature), signature))

    def changes(self) -> list[Cause]:
        """What has been edited since a trace that JAX still has."""
        for survey in list(self._surveys):
            if survey.hold():
                continue
            if self._called() is None or any(o.is_dead for _, o in survey.signature.objects()):
                self._surveys.remove(survey)
                continue
            now = self._guards(survey.signature)
            survey.causes = changes_between(survey.traced, now.reads.observations, _is_harmless)
            survey.hold = now.hold
        causes = {cause.path: cause for survey in self._surveys for cause in survey.causes}
        if causes and self._was_cleared():
            self._surveys.clear()
            return []
        return list(causes.values())

    def jitted_by_name(self) -> dict[str, object]:
        """The globals that are this function under `jax.jit`."""
        called = self._called()
        names = dict(getattr(layers(called)[-1], "__globals__", {})) if called else {}
        jitted = {
            n: x for n, x in names.items() if type(x).__module__.startswith("jax") and callable(x)
        }
        return {n: x for n, x in jitted.items() if getattr(x, "__wrapped__", None) is called}

    def _was_cleared(self) -> bool:
        wrappers = self.jitted_by_name().values()
        return bool(wrappers) and all(map(has_no_traces, wrappers))


def _object_keys(signature: Signature) -> list[Hashable]:
    return [leaf.key for _, leaf in signature.objects()]


def _is_harmless(old: Observation, new: Observation) -> bool:
    """Running a cell again makes new helpers and arrays that are as good as the old ones."""
    if new.key is None or new.text == "not set":  # Deleting a name frees memory, and is no edit.
        return True
    if old.origin.use is not Use.READ:
        return True
    if not (isinstance(old.key, Identity) and isinstance(new.key, Identity)):
        return False
    if not old.is_array:
        return old.text == new.text
    before, after = old.key.get(), new.key.get()
    if before is None or isinstance(before, jax.core.Tracer):
        return before is not None
    try:
        is_small = before.nbytes <= _LARGEST_COMPARED_BYTES
        return is_small and old.text == new.text and np.array_equal(before, after, equal_nan=True)
    except (TypeError, RuntimeError):  # A key, or an array that was deleted.
        return False
