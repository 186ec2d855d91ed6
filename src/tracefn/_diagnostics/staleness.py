"""Notices that a function under plain `jax.jit` was traced with values that have since changed."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from .._base.compat import has_no_traces
from .._base.events import Cause
from .._guards.guards import find_reads
from .._guards.observations import Observation, changes_between, differing
from .._guards.origins import Origin, Use
from .._guards.reads import Premises, Reads
from .._guards.survey import Survey
from .._objects.classify import is_users
from .._objects.keys import Identity, reference
from .._signatures.binding import layers
from .._signatures.signature import Signature
from .attribution import Jit

_SURVEYS_KEPT = 8
_LARGEST_COMPARED_BYTES = 1 << 24
# Watching must not hold up a call, so a survey stops here: after about 30 ms at most.
_VALUES_FOLLOWED = 2000
_VALUES_FOLLOWED_IN_A_LIBRARY = 200
_BYTES_PER_VALUE = 8192


class _Survey:
    """What some of a function's traces read. It holds none of the user's objects."""

    def __init__(self, reads: Reads, signature: Signature) -> None:
        self.traced = reads.observations
        self.unfollowed = list(reads.suspects.unfollowed)
        self.signature = signature
        self.signatures: set[Hashable] = {signature}


class Staleness:
    """The surroundings in which one jitted function was traced. It keeps the function weakly."""

    def __init__(self, name: str, seen: Jit) -> None:
        self._name, self._is_users = name, is_users(seen.definition)
        self._called: Callable[[], Any] = reference(seen.called)
        self._surveys: list[_Survey] = []
        self.definition = id(seen.definition)

    def is_of(self, called: object) -> bool:
        return self._called() is not None and bool(self._called() == called)

    def _survey(self, signature: Signature) -> _Survey:
        budget = _VALUES_FOLLOWED if self._is_users else _VALUES_FOLLOWED_IN_A_LIBRARY
        survey = Survey(Reads(Premises()), budget, _BYTES_PER_VALUE)
        return _Survey(find_reads(self._called(), Origin(self._name), signature, survey), signature)

    def note_trace(self, signature: Signature) -> None:
        for survey in self._surveys:  # Its earlier trace must have been cleared.
            survey.signatures.discard(signature)
        kept, now = [s for s in self._surveys if s.signatures], self._survey(signature)
        is_alike = kept and _object_keys(kept[-1].signature) == _object_keys(signature)
        if is_alike and not differing(kept[-1].traced, now.traced):
            kept[-1].signatures.add(signature)
        else:
            kept.append(now)
        self._surveys = kept[-_SURVEYS_KEPT:]

    @property
    def unfollowed(self) -> list[str]:
        """The variables under which there was too much to follow."""
        return list(dict.fromkeys(path for survey in self._surveys for path in survey.unfollowed))

    def changes(self) -> list[Cause]:
        """What has been edited since a trace that JAX still has."""
        causes: dict[str, Cause] = {}
        for survey in list(self._surveys):
            if self._called() is None or any(o.is_dead for _, o in survey.signature.objects()):
                self._surveys.remove(survey)
                continue
            now = self._survey(survey.signature)
            is_cut_short = bool(survey.unfollowed or now.unfollowed)
            ignores = functools.partial(self._is_of_no_account, is_cut_short)
            causes |= {c.path: c for c in changes_between(survey.traced, now.traced, ignores)}
        if causes and self._was_cleared():
            self._surveys.clear()
            return []
        return list(causes.values())

    def _is_of_no_account(self, is_cut_short: bool, old: Observation, new: Observation) -> bool:
        # A library that jits its own function knows what it has put in its data since.
        is_librarys = new.origin.in_library and not self._is_users
        return is_librarys or (is_cut_short and old.key is None) or _is_harmless(old, new)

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
