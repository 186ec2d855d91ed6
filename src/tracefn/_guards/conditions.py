"""Conditions: the tests that guards run on every call, compiled into one Python expression."""

import builtins
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .._objects.keys import Identity, is_literal, strict_key
from .._objects.signal_handlers import raise_if_from_handler

_TEMPLATE = """\
def hold():
    try:
        return {}
    except Exception as error:
        raise_if_from_handler(error)
        return False
"""
_GLOBALS = {
    "__builtins__": builtins,
    "strict_key": strict_key,
    "raise_if_from_handler": raise_if_from_handler,
}


class Condition:
    """A Python expression with a `{}` for each operand: `Condition("len({}) == {}", rows, 3)`."""

    __slots__ = ("operands", "template")

    def __init__(self, template: str, *operands: object) -> None:
        self.template = template
        self.operands = operands

    def within(self, template: str, *operands: object) -> "Condition":
        """A larger expression, which has this one at its first `{}`."""
        return Condition(template.replace("{}", self.template, 1), *self.operands, *operands)


class _WeakOperand(NamedTuple):
    """An operand that the condition must not keep alive. The condition fails once it is dead."""

    get: Callable[[], object]


def weakly(value: object) -> object:
    """`value` as an operand that is held weakly, if Python allows that."""
    try:
        return _WeakOperand(weakref.ref(value))
    except TypeError:
        return value


def conjunction(conditions: Iterable[Condition]) -> Callable[[], bool]:
    """One function that tests all the conditions, at about 20 ns apiece."""
    namespace: dict[str, Any] = dict(_GLOBALS)
    tests = []
    locals_by_reference: dict[int, str] = {}
    for condition in conditions:
        names = []
        for operand in condition.operands:
            name = f"v{len(namespace)}"
            if type(operand) is not _WeakOperand:
                namespace[name] = operand
                names.append(name)
                continue
            if id(operand.get) not in locals_by_reference:
                namespace[name] = operand.get
                locals_by_reference[id(operand.get)] = f"{name}_object"
                tests.append(f"({name}_object := {name}()) is not None")
            names.append(locals_by_reference[id(operand.get)])
        tests.append(condition.template.format(*names))
    # Python's inline caches live in the code object, so each function needs a copy of its own.
    return FunctionType(_compiled(" and ".join(tests) or "True").replace(), namespace)


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> CodeType:
    return compile(_TEMPLATE.format(expression), "<tracefn guards>", "exec").co_consts[0]


def fingerprint(value: object) -> Hashable:
    """A key that tells `value` from what may later take its place, and does not keep it alive."""
    if is_literal(value):
        return strict_key(value)
    if isinstance(value, tuple):
        return tuple(map(fingerprint, tuple.__iter__(value)))
    return identity_of(value)


def identity_of(value: object) -> Hashable:
    """A key for the very object: a weak reference if it allows one, or else its id."""
    return Identity(value, may_keep=False) if type(value).__weakrefoffset__ else id(value)
