"""Keeps JAX's own caches from serving a stale helper to a fresh trace.

JAX caches a `lax.scan` body or an inner `jax.jit` by the function's identity, whatever globals it
read. Every trace therefore runs in a numbered context that is part of JAX's cache keys. A new
number makes JAX trace even `jax.numpy` afresh, so it advances only when a helper's input changed.
"""

import itertools
import threading
from collections.abc import Hashable, Mapping

_MAX_REMEMBERED = 100_000

_lock = threading.Lock()
_epoch = 0
_private_numbers = itertools.count(1)
_seen: dict[Hashable, Hashable] = {}


def epoch_for(inputs: Mapping[Hashable, Hashable]) -> int:
    """The context in which everything that JAX has cached agrees with `inputs`."""
    global _epoch
    with _lock:
        changed = any(_seen.get(place, value) != value for place, value in inputs.items())
        if changed or len(_seen) > _MAX_REMEMBERED:
            _epoch += 1
            _seen.clear()
        _seen.update(inputs)
        return _epoch


def private_epoch() -> int:
    """A context that no other trace shares, for one whose helpers must all run afresh."""
    return -next(_private_numbers)
