"""Guards the state that an object written in C keeps outside its attributes.

Python cannot list such state. So by default the body runs on each call, which is always right. To
guard a class instead, add a rule to `_RULES` that reads all of its state.
"""

import collections
import contextlib
import contextvars
import decimal
import functools
import gc
import io
import operator
import random
import threading
import types
import weakref
from collections.abc import Callable, MappingView
from typing import Any

from ..._objects.attributes import ABSENT, instance_attributes
from ..._objects.classify import has_hidden_state, is_constant_type, is_users
from ..._objects.keys import is_literal
from ..._objects.storage.holders import Referents
from ..._objects.storage.library_objects import LibraryData
from ..conditions import Condition
from ..sources import Source
from .builder import GuardBuilder
from .places import guard_computed

PROXIES = (weakref.ProxyType, weakref.CallableProxyType)


def guard_hidden_state(builder: GuardBuilder, source: Source, value: Any) -> bool:
    """Guards an object's hidden state, or else notes that the body must run on each call.

    Returns whether the caller should guard the object's attributes too.
    """
    kind = type(value)
    impurities = builder.found.impurities
    for classes, rule in _RULES:
        if issubclass(kind, classes):
            rule(builder, source, value)
            return kind not in PROXIES
    if not has_hidden_state(kind):
        return True
    if impurities.note_generator(source, value) or isinstance(value, random.SystemRandom):
        return is_users(kind)
    if hasattr(kind, "__next__") or issubclass(kind, io.IOBase):
        _guard_iterator(builder, source, value)
    elif _is_buffer(value):
        guard_buffer(builder, source, value)
    elif not is_constant_type(kind):
        # A library's object that directly holds C memory is only a wrapper of that. Deeper in a
        # library's data, such objects are its own indexes and tables.
        is_thinly_wrapped = source.library_depth == 1 and not _referents(value)
        if is_thinly_wrapped or not source.in_library:
            impurities.note_hidden(source, value)
        _guard_referents(builder, source.into_library(), value)
    return True


def guard_result(
    builder: GuardBuilder, source: Source, owner: object, read: Callable[[], object]
) -> None:
    """Guards what `read` returns, which is state of `owner`. Each call runs `read` again.

    It must return the very same object while nothing has changed, or else an equal number, string
    or tuple of those. The path of `source` names the result in the cause of a retrace.
    """
    reading = Condition("{}()", read)
    builder.add(source, guard_computed(builder, source, owner, source.path, read(), reading))


def guard_decimal_context(builder: GuardBuilder, source: Source, value: object) -> None:
    """Guards the settings of decimal arithmetic, if `value` may use them. No global shows them."""
    if value is decimal.Decimal or value is decimal.getcontext or type(value) is decimal.Decimal:
        context = Source("decimal.getcontext()", line=source.line)
        guard_result(builder, context, decimal, _decimal_settings)


def _decimal_settings() -> tuple[object, ...]:
    context = decimal.getcontext()
    traps = tuple(context.traps.values())
    return context.prec, context.rounding, context.Emin, context.Emax, context.clamp, traps


def guard_buffer(builder: GuardBuilder, source: Source, buffer: Any) -> None:
    """Guards the bytes of a `bytearray`, an `array.array` or their like."""
    if builder.affords_bytes(source, memoryview(buffer).nbytes):
        _guard_digest(builder, source, buffer, lambda: memoryview(buffer).tobytes())


def _guard_digest(
    builder: GuardBuilder, source: Source, owner: object, read: Callable[[], bytes | str]
) -> None:
    """Guards long contents by their hash, so that no copy of them is kept or shown."""
    contents = read()
    guard_computed(builder, source, owner, None, hash(contents), Condition("hash({}())", read))
    builder.found.read_whole.add(id(owner))
    builder.observe(source, hash(contents), f"{len(contents)} bytes")


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _guard_iterator(builder: GuardBuilder, source: Source, value: object) -> None:
    """Notes an iterator or a file. One that a library holds counts only if the body advances it."""
    impurities = builder.found.impurities
    if isinstance(value, io.IOBase):
        impurities.note_file(source, value, builder.assumptions.is_stateful)
    else:
        impurities.note_iterator(source, value)
    if source.in_library:
        _guard_referents(builder, source, value)
        if isinstance(value, io.StringIO | io.BytesIO) and not value.closed:
            _guard_digest(builder, source, value, value.getvalue)


def _referents(value: object) -> list[object]:
    return [part for part in gc.get_referents(value) if part is not type(value)]


# The rules.


def _guard_referents(builder: GuardBuilder, source: Source, value: object) -> None:
    """The rule for an object whose state is just the objects that the garbage collector lists."""
    # Those that have names are guarded as attributes.
    named = [instance_attributes(value), *LibraryData(value, "").read().values()]
    skipped = set(map(id, named))
    builder.watch_whole(source, Referents(value, source.path))
    for part in _referents(value):
        if id(part) not in skipped and not (is_literal(part) and source.in_library):
            builder.add(source, part)


def _guard_nothing(builder: GuardBuilder, source: Source, value: object) -> None:
    """The rule for an object whose state is all in its attributes."""


def _guard_exception(builder: GuardBuilder, source: Source, error: BaseException) -> None:
    guard_result(builder, source.then(".args"), error, functools.partial(getattr, error, "args"))


def _guard_proxy(builder: GuardBuilder, source: Source, proxy: Any) -> None:
    with contextlib.suppress(ReferenceError):
        # Any method that is looked up through a proxy is bound to the real object.
        builder.add(source._replace(weak=True), proxy.__reduce_ex__.__self__)


def _guard_weak_reference(builder: GuardBuilder, source: Source, reference: Any) -> None:
    if not source.in_library:  # A library's weak references only lead back to those who hold it.
        guard_result(builder, source._replace(weak=True).then("()"), reference, reference)


def _guard_context_variable(builder: GuardBuilder, source: Source, variable: Any) -> None:
    guard_result(builder, source.then(".get()"), variable, functools.partial(variable.get, ABSENT))


_NAMEDTUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_Rule = Callable[[GuardBuilder, Source, Any], None]
_RULES: list[tuple[tuple[type, ...], _Rule]] = [
    (PROXIES, _guard_proxy),
    ((BaseException,), _guard_exception),
    ((weakref.ref,), _guard_weak_reference),
    ((contextvars.ContextVar,), _guard_context_variable),
    ((types.MappingProxyType, MappingView, types.CellType, operator.itemgetter), _guard_referents),
    ((property, staticmethod, classmethod, _NAMEDTUPLE_FIELD), _guard_referents),
    ((types.SimpleNamespace, threading.local, functools.partial), _guard_nothing),
]
"""How to guard the instances of some classes, and of their subclasses. The first match is used."""
