"""Helpers for signatures, code objects and the collector, alike on each supported Python."""

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType

CO_METHOD = 0x8000000
"""The flag of code that is defined in a class. Python and `inspect` have it only from 3.14."""


def signature_of(fn: Callable[..., object], follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, but it leaves Python 3.14's lazy annotations unresolved.

    They may name what only type checkers import, and resolving them would then raise.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        lazily = Format.FORWARDREF
        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=lazily)
    return inspect.signature(fn, follow_wrapped=follow_wrapped)


def with_readable_signature(fn: Callable[..., object]) -> Callable[..., object]:
    """`fn`, or a stand-in for it if `inspect.signature` would raise for its lazy annotations."""
    with contextlib.suppress(TypeError, ValueError):
        try:
            inspect.signature(fn)
        except NameError:
            stand_in = functools.partial(fn)
            vars(stand_in)["__signature__"] = signature_of(fn)
            return stand_in
    return fn


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """Yields `code`, and the code of every function and class defined in it, at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Keeps the cyclic garbage collector from running during a block."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
