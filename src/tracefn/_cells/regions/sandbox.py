"""Stops a region's trace before it does anything that the plain cell would do on each iteration.

The guards list the **hazards** that the code can reach, such as `print` or a random generator, each
with its line. The sandbox is told when a function starts, a line runs or a loop jumps back, and
raises `Stop` before a hazard is used. So a `print` in a branch that is not taken costs nothing.

It also stops code that could tell a tracer from a real value (`try`, `is`, type tests), and loops
that are too long to unroll. Changes to objects need no stop: they are found afterwards, and undone.
"""

import collections
import contextlib
import dis
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..._base.errors import Stop
from ..._base.pythons import collector_paused, nested_codes
from ..._compat.code_events import CodeListener, listening
from ..._compat.frames import arguments_of, is_importing, stack
from ..._compat.jax.tracers import equations_so_far
from ..._guards.dependencies import Dependencies
from ..._guards.hazards import Hazard, is_pure_module
from ..._objects.children import global_names
from ..._objects.classify import Author, author_of, is_outside_jax, is_user_file, module_of
from ..._objects.signal_handlers import handler_codes
from ..._objects.source.lines import SourceLine
from .code import RegionCode
from .errors import ReadsAssignedName

# How many iterations of one loop a trace may unroll. The limit is lower if only the user's own
# functions lie between the cell and the loop, since those can be split instead.
_ITERATIONS_IF_DIRECT = 8
_ITERATIONS = 64
EQUATIONS_IF_UNROLLED = 150
"""The most equations in a trace that has unrolled a loop which could be split instead."""
UNROLLED_LOOP = "it has a loop, which would be unrolled"
# How many calls of the user's functions and iterations, in all, one operation may make.
_EVENTS_PER_OPERATION = 2000
# Autograph traces the body of a run-time loop a few times. Beyond this, it is unrolling it.
_TRACES_OF_A_BODY = 24
_LONG_LOOP = "it has a long loop, which would be unrolled"
# The instructions before an `is` that make it harmless, as in `x is None`.
_CONSTANTS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT")
_TYPE_TESTS = frozenset(["isinstance", "type", "__class__"])


class _UsersFiles:
    """A container that has every file of the user's."""

    def __contains__(self, filename: object) -> bool:
        return is_user_file(str(filename))


class _WatchedStdout:
    """Stands in for `sys.stdout`, since even a library that only computes has a way to print."""

    def __init__(self, on_use: Callable[[], None]) -> None:
        self._real = sys.stdout
        self._thread = threading.get_ident()
        self._on_use = on_use

    def __getattr__(self, name: str) -> Any:
        if name in ("write", "flush") and threading.get_ident() == self._thread:
            self._on_use()
        return getattr(self._real, name)


class Sandbox(CodeListener):
    """Watches one trace of a region."""

    files_with_lines = _UsersFiles()

    def __init__(
        self,
        code: RegionCode,
        body: CodeType,
        dependencies: Dependencies,
        on_type_test: Callable[[], None],
        on_librarys_type_test: Callable[[Iterable[object], bool], None],
        unrolls: bool,
    ) -> None:
        """Prepares to watch `body`, which is what the region's statements were compiled to.

        `on_type_test` is called when the user's code may test a type. `on_librarys_type_test` is
        called with the arguments of a library's function that may, and with whether that is one of
        Python's own modules. With `unrolls`, loops of any length are allowed.
        """
        self.assigned: Collection[str] = ()
        """The variables that the region has assigned so far."""
        self.has_unrolled = False
        """Whether a loop has run that could be split instead."""
        self._body = body
        self._own = set(map(id, nested_codes(body)))
        self._code = code
        self._dependencies = dependencies
        self._on_type_test = on_type_test
        self._on_librarys_type_test = on_librarys_type_test
        self._unrolls = unrolls
        called = (each for each in dependencies.hazards if each.is_called and not each.is_type_test)
        self._hazards_by_line = {hazard.line: hazard for hazard in called}
        self._iterations = collections.Counter[CodeType]()
        self._checked: dict[int, CodeType] = {}
        self._starts = collections.Counter[int]()
        self._events = 0
        self._handlers = handler_codes()
        self._stopped_by: Stop | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """A context around the trace. Raises at once for a hazard that is tied to no line."""
        dependencies = self._dependencies
        for hazard in dependencies.hazards:
            if hazard.line is None:
                raise Stop(_reason(hazard))
        for impurity in dependencies.impurities.certain.values():
            raise Stop(f"it {impurity.action.rstrip(',')}")
        if dependencies.lru_caches:
            raise Stop("it calls a function under `functools.cache`")
        if not dependencies.is_complete:
            raise Stop("it imports a module")
        output = _WatchedStdout(lambda: self._stop_unless_incidental("it prints"))
        # A finaliser would look as if the user's code had called it.
        with collector_paused(), contextlib.redirect_stdout(output), listening(self) as hearing:
            if not hearing.is_complete:
                raise Stop("a debugger or a coverage tool is watching")
            yield
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        """Raises the first `Stop` again, in case a finaliser or a bare `except` swallowed it."""
        if self._stopped_by is not None:
            raise self._stopped_by

    def start_operation(self) -> None:
        """Called before each of the region's operations."""
        self.raise_if_stopped()
        self._checked.clear()
        self._events = 0

    def wants_code(self, code: CodeType) -> bool:
        return is_outside_jax(code)

    def started(self, frame: FrameType) -> None:
        author = author_of(frame)
        filename = frame.f_code.co_filename
        # A library may write methods as text, as `dataclasses` does. They belong to no module.
        if filename.startswith("<string") or "__name__" not in frame.f_globals:
            return
        if author is Author.USER and not self._is_in_a_handler():
            self.raise_if_stopped()
            self._check_users(frame)
        elif author in (Author.LIBRARY, Author.PYTHON) and self._stopped_by is None:
            self._check_librarys(frame, author)

    def _check_librarys(self, frame: FrameType, author: Author) -> None:
        """Stops if the user's code calls a library that may keep state. Reports type tests."""
        caller = frame.f_back and author_of(frame.f_back)
        if caller is Author.USER and not is_pure_module(module_of(frame)):
            self._stop_unless_incidental(f"it calls into `{module_of(frame).partition('.')[0]}`")
        # An array library takes NumPy's arrays as it takes JAX's. Python's own modules do not.
        is_pythons = author is Author.PYTHON
        tests_types = not _TYPE_TESTS.isdisjoint(frame.f_code.co_names)
        if tests_types and (caller is Author.USER or not is_pythons):
            self._on_librarys_type_test(_with_their_items(arguments_of(frame)), is_pythons)

    def _stop_unless_incidental(self, reason: str) -> None:
        """Stops, unless the code runs for an import or a finaliser, which would not be repeated."""
        frames = stack()
        if not any(is_importing(f) or f.f_code.co_name == "__del__" for f in frames):
            self._stop(Stop(reason))

    def _check_users(self, frame: FrameType) -> None:
        """Stops if the function that is starting has a hazard, or would read an old value."""
        code = frame.f_code
        if not code.co_flags & inspect.CO_GENERATOR:  # One starts anew for each item.
            self._iterations[code] = 0
        self._count_event()
        self._starts[id(code)] += 1
        is_unrolling = self._code.is_loop and self._starts[id(code)] > _TRACES_OF_A_BODY
        if is_unrolling and self._is_the_regions_own(frame):
            self._stop_unless_unrolling()
        if id(code) in self._checked:
            return
        self._checked[id(code)] = code
        lines = {SourceLine(code.co_filename, n) for _, _, n in code.co_lines() if n is not None}
        for hazard in self._dependencies.hazards:
            if hazard.line in lines and hazard.is_type_test:
                self._on_type_test()
            elif hazard.line in lines and not _waits_for_its_line(hazard, code):
                self._stop(Stop(_reason(hazard)))
        if not self._is_the_regions_own(frame):
            self._check_names(frame)
        self._check_instructions(code)

    def _check_names(self, frame: FrameType) -> None:
        """Stops if a function reads a variable whose assignment waits for the span's epilogue."""
        scope = self._code.scope
        read = set(frame.f_code.co_freevars).intersection(scope.variables)
        if frame.f_globals is scope.namespace:
            read |= set(global_names(frame.f_code)).difference(scope.variables)
        for name in read.intersection(self.assigned):
            self._stop(ReadsAssignedName(f"a function that it calls reads `{name}`"))

    def _is_the_regions_own(self, frame: FrameType) -> bool:
        """Whether the code is the body, a lambda in it, or autograph's copy of a part of it."""
        code = frame.f_code
        is_here = code.co_filename == self._body.co_filename
        is_converted = self._code.is_loop and is_here and code.co_firstlineno in self._code.lines
        return is_converted or id(code) in self._own

    def _check_instructions(self, code: CodeType) -> None:
        """Stops if `code` has a `try`, or an `is` between variables. Reports a class pattern."""
        for first, second in itertools.pairwise(dis.get_instructions(code)):
            if first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START":
                self._stop(Stop(f"`{code.co_name}` has a `try`, which could hide a tracer's error"))
            if second.opname == "IS_OP" and first.opname not in _CONSTANTS:
                self._stop(Stop(f"`{code.co_name}` uses `is`, and a trace works on copies"))
            if second.opname == "MATCH_CLASS":
                self._on_type_test()

    def line_ran(self, code: CodeType, number: int) -> None:
        hazard = self._hazards_by_line.get(SourceLine(code.co_filename, number))
        if hazard is not None:
            self._stop(Stop(_reason(hazard)))

    def looped(self, frame: FrameType) -> None:
        """Counts an iteration, and stops a loop that is too long to unroll."""
        if self._unrolls:
            return
        self._count_event()
        code = frame.f_code
        self._iterations[code] += 1
        callers = itertools.takewhile(lambda outer: outer.f_code is not self._body, stack(frame))
        can_be_split = all(author_of(outer) is Author.USER for outer in callers)
        self.has_unrolled |= can_be_split and self._iterations[code] > 1
        if self._iterations[code] > (_ITERATIONS_IF_DIRECT if can_be_split else _ITERATIONS):
            self._stop(Stop(_LONG_LOOP))
        # The finished trace would be refused, so the remaining iterations need not be traced.
        if self.has_unrolled and equations_so_far() > EQUATIONS_IF_UNROLLED:
            self._stop(Stop(UNROLLED_LOOP))

    def _count_event(self) -> None:
        self._events += 1
        if self._events > _EVENTS_PER_OPERATION:
            self._stop_unless_unrolling()

    def _stop_unless_unrolling(self) -> None:
        if not self._unrolls:
            self._stop(Stop(_LONG_LOOP))

    def _stop(self, stop: Stop) -> None:
        if not self._is_in_a_handler():
            self._stopped_by = stop
            raise stop

    def _is_in_a_handler(self) -> bool:
        """Whether a signal handler has interrupted the trace. It must run to its end, once."""
        return bool(self._handlers) and any(frame.f_code in self._handlers for frame in stack())


def _with_their_items(values: Iterable[Any]) -> Iterator[object]:
    for value in values:
        yield value
        if type(value) in (tuple, list, dict):
            yield from value.values() if type(value) is dict else value


def _waits_for_its_line(hazard: Hazard, code: CodeType) -> bool:
    """Whether a hazard can be left until its line runs. Python may not announce a `def`'s line."""
    return hazard.is_called and hazard.line is not None and hazard.line.number > code.co_firstlineno


def _reason(hazard: Hazard) -> str:
    return f"it {'calls' if hazard.is_called else 'uses'} `{hazard.path}`"
