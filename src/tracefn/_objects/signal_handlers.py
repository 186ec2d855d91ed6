"""Tells a signal handler's work from that of the code which it has interrupted.

Python runs a handler between any two instructions. So the `TimeoutError` of an alarm's handler can
come out of a guard or a trace, where any other error means only "try a slower way".
"""

import signal
import traceback
from types import CodeType

from .classify import is_user_file

_SIGNALS = tuple(signal.valid_signals())


def handler_codes() -> set[CodeType]:
    """The code of each installed handler that is a Python function, a method or a partial."""
    functions = (getattr(handler, "func", handler) for handler in map(signal.getsignal, _SIGNALS))
    return set(filter(None, (getattr(function, "__code__", None) for function in functions)))


def has_users_handler() -> bool:
    return any(is_user_file(code.co_filename) for code in handler_codes())


def raise_if_from_handler(error: BaseException) -> None:
    """Raises a caught `error` again if a signal handler raised it."""
    inner = error.__traceback__ and error.__traceback__.tb_next
    codes = [frame.f_code for frame, _ in traceback.walk_tb(inner)]
    if codes and not handler_codes().isdisjoint(codes):
        raise error
