"""The trace monitor listens as a body runs, for what its bytecode and its objects cannot show.

It learns which of the user's functions ran, which objects were passed to a library, whether a
random generator advanced, and what was read from or written to the operating system. For
`np.load("w.npy")` it hears NumPy call `open`, and the guards then watch that file.

If it cannot listen, as at a debugger's prompt, it assumes the worst of each candidate impurity.
"""

import contextlib
import linecache
import os
import pathlib
import random
import secrets
import subprocess
import threading
import types
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FrameType

import jax

from ..._base.errors import Stop
from ..._base.modes import modes
from ..._compat.code_events import CodeListener, listening
from ..._compat.cpython import is_generated_equality
from ..._compat.frames import is_importing, stack
from ..._objects.classify import (
    Author,
    author_of,
    author_of_file,
    author_of_value,
    intercepts_lookups,
    is_machinery,
    is_outside_jax,
    is_user_file,
    may_keep_global_state,
    module_of,
)
from ..._objects.source.lines import SourceLine
from ..._objects.storage.hidden import (
    HiddenState,
    generator_state,
    global_generators,
    iterator_state,
)
from ..._objects.storage.places import Place
from ..._objects.walk import reachable
from ..bytecode.parser import is_same_definition
from ..files import WORKING_FOLDER, OpenedFile, Stamp, can_be_stamped, first_bytes, stamp_of
from ..hazards import may_read_files
from ..impurities import RANDOM, SYSTEM, Impurity, ImpurityCandidates
from .library_settings import settings_named_by
from .output import LOGGING, OutputInBranch, Screen, WrittenFiles, target_of
from .system_calls import argument_values, leaves_the_process, opens_a_file, path_read_by

_OBJECTS_SEARCHED_IN_A_CALL = 2000
_DRAWS_ENTROPY = {
    secrets.token_bytes.__code__,
    *(vars(random.SystemRandom)[name].__code__ for name in ("random", "getrandbits", "randbytes")),
}
_SEEDING = random.Random.seed.__code__
_ASKS_SYSTEM = {
    getattr(pathlib.Path, name).__code__ for name in ("stat", "exists", "is_file", "is_dir")
}
_START_FROM_THE_FOLDER = {
    function.__code__ for function in (os.path.abspath, pathlib.Path.absolute, pathlib.Path.cwd)
}
_STARTS_A_PROCESS = subprocess.Popen.__init__.__code__
_STARTS_A_THREAD = {threading.Thread.start.__code__, ThreadPoolExecutor.submit.__code__}
_WRITES = Impurity("writes to a file", "Return what is to be written, and write it outside")


class NeedsThread(Stop):
    """The body is about to run code on another thread, which could find a tracer in a global."""


class TraceMonitor(CodeListener):
    """What one run of a body was seen to do.

    `objects` has the ids of the objects for which it matters whether a library is given them.
    """

    wants_calls = True

    def __init__(self, candidates: ImpurityCandidates, objects: Collection[int]) -> None:
        self._candidates = candidates
        self._objects = objects
        self._by_line = candidates.if_line_runs
        self.files_with_lines = {v.line.filename for v in self._by_line if v.line}
        self.ran: set[CodeType] = set()
        self.given_to_libraries: set[int] = set()
        self.files: dict[str, tuple[OpenedFile, Stamp]] = {}
        self.uncertain: Impurity | None = None
        """What a library took from the system, perhaps only to discard it."""
        self.written = WrittenFiles()
        self.has_read_only_tracers = False
        """Whether a place that the body only reads holds a tracer, which no thread may see."""
        self._kernel_files: dict[str, tuple[SourceLine | None, bytes]] = {}
        """The files under /proc and its like that a library read, each with its first bytes."""
        self._library_code: set[int] = set()
        """The ids of the libraries' code objects that have run."""
        self._settings: dict[Place, object] = {}
        """The settings that this code names, each with its value when it was first named."""
        self._found: dict[object, Impurity] = {}
        self._lines_run: set[tuple[str, int]] = set()
        self._is_deaf = False
        """Whether some of the run could not be heard."""
        self._global_generators: dict[int, tuple[Impurity, HiddenState]] = {}
        self._reachable_states: list[tuple[Impurity, HiddenState]] = []
        self._latest_entry: SourceLine | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Listens while the body runs, then checks the random generators and files in its reach."""
        for impurity, source in self._candidates.if_advanced.values():
            self._reachable_states.append(
                (impurity, generator_state(source) or iterator_state(source))
            )
        for generator in global_generators().values():
            state = generator_state(generator)
            if state and id(generator) not in self._candidates.if_advanced:
                self._global_generators[id(generator)] = RANDOM, state
        hearing = None
        try:
            with listening(self) as hearing:
                self._is_deaf = not hearing.is_complete
                yield
        finally:
            self._is_deaf = not (hearing and hearing.is_complete)
            self._check_generators()
            for name, (line, contents) in self._kernel_files.items():
                if first_bytes(name) != contents:
                    self.uncertain = SYSTEM.at(line)

    def wants_code(self, code: CodeType) -> bool:
        return is_outside_jax(code)

    def line_ran(self, code: CodeType, number: int) -> None:
        self._lines_run.add((code.co_filename, number))

    def started(self, frame: FrameType) -> None:
        """Notes a function that starts during the trace, such as one that draws random bytes."""
        code = frame.f_code
        caller = frame.f_back
        author = author_of_file(code.co_filename)
        if author is Author.USER:
            author = author_of(frame)  # A library may have compiled it from text.
        if author is Author.USER:
            self.ran.add(code)
        elif author is Author.LIBRARY and id(code) not in self._library_code:
            self._note_settings(frame)
        if is_generated_equality(code):  # It reads fields that no code names, as for `list.count`.
            self._note_given(frame)
        if author is Author.PYTHON and (code in _DRAWS_ENTROPY or _is_unseeded(frame)):
            self._note_entropy(frame)
        elif code in _START_FROM_THE_FOLDER:
            self._note_folder(frame)
        elif code is LOGGING:
            self._note_output(frame, Screen)
        elif code in _STARTS_A_THREAD and self.has_read_only_tracers and _requester(frame):
            raise NeedsThread
        elif code is _STARTS_A_PROCESS:
            self._note_system(frame)
        elif author not in (Author.USER, Author.NUMPY) and caller is not None:
            calling = author_of_file(caller.f_code.co_filename)
            if calling is Author.USER or (calling is Author.JAX and author is Author.LIBRARY):
                self._note_entry(frame, caller if calling is Author.USER else None, author)

    def _note_settings(self, frame: FrameType) -> None:
        """Notes the settings that a library's function names, unless it runs for an import."""
        named = [place for place in settings_named_by(frame) if place not in self._settings]
        if not (named and _requester(frame) is None):
            self._library_code.add(id(frame.f_code))
            self._settings.update((place, place.get()) for place in named)

    def _note_folder(self, frame: FrameType) -> None:
        """Guards the working folder, if the user's code makes a relative path absolute."""
        path = frame.f_locals.get(frame.f_code.co_varnames[0])
        if isinstance(path, str | pathlib.PurePath) and os.path.isabs(path):
            return
        authors = (
            x for x in map(author_of, stack(frame)) if x not in (Author.PYTHON, Author.OPERATOR)
        )
        if next(authors, None) is Author.USER:
            folder = OpenedFile(WORKING_FOLDER, _users_line(frame))
            self.files.setdefault(WORKING_FOLDER, (folder, stamp_of(WORKING_FOLDER)))

    def _note_entry(self, frame: FrameType, user: FrameType | None, author: Author) -> None:
        """Notes a call into a library or the standard library, from the `user`'s frame or JAX."""
        line = user and SourceLine(user.f_code.co_filename, user.f_lineno)
        if frame.f_code in _ASKS_SYSTEM:
            self._found[line] = SYSTEM.at(line)
        if author is Author.LIBRARY and (line or not self._latest_entry):
            self._check_generators()
            self._latest_entry = line or _users_line(frame)
        if author is Author.LIBRARY and line and may_keep_global_state(module_of(frame)):
            self._note_paths(frame.f_locals.values(), line)
        self._note_given(frame)

    def _note_given(self, frame: FrameType) -> None:
        """Notes the user's objects among the arguments of code that the builder does not read."""
        if self._objects:
            given = reachable(
                frame.f_locals.values(), _is_opaque_to_libraries, _OBJECTS_SEARCHED_IN_A_CALL
            )
            self.given_to_libraries.update(
                id(value) for value in given if id(value) in self._objects
            )

    def _check_generators(self) -> None:
        """Blames the latest call into a library for any global generator that has advanced."""
        is_unseen = self._is_deaf or self._candidates.calls_compiled_library
        if self._latest_entry is None and not is_unseen:
            return  # It may have been moved by another thread.
        for key, (_, state) in self._global_generators.items():
            if key not in self._found and not state.holds():
                self._found[key] = RANDOM.at(self._latest_entry)

    def _note_entropy(self, frame: FrameType) -> None:
        requester = _requester(frame)
        if requester is None:
            return
        line = _users_line(requester)
        if author_of(requester) is Author.USER and line not in self._candidates.seeded_lines:
            self._found[line] = RANDOM.at(line)
        else:
            self.uncertain = RANDOM.at(line)

    def calls(self, frame: FrameType, callee: object, first: object) -> bool:
        """Notes a call that writes output, opens a file or leaves the process."""
        target = target_of(frame, callee, first)
        if target is not None:
            self._note_output(frame, target)
        if opens_a_file(callee):
            self._note_file(frame, callee, first)
        elif leaves_the_process(callee):
            self._note_system(frame)
        elif is_user_file(frame.f_code.co_filename) and _is_compiled_reader(callee):
            self._note_paths([first, *argument_values(frame)], _users_line(frame))
        return True

    def _note_output(self, frame: FrameType, target: object) -> None:
        """Notes output to the screen or a file. Raises if a run-time branch may not make it."""
        if target is Screen and modes.branch is None:
            return
        requester = _requester(frame)
        # A library's own warning, such as of a deprecation, is about tracing.
        if requester is None or (target is Screen and author_of(requester) is not Author.USER):
            return
        line = _users_line(requester)
        if modes.branch is not None and not (target is Screen and modes.branch.may_print):
            raise OutputInBranch(line)
        if target is not Screen and not any(f.f_code is LOGGING for f in stack(frame)):
            self._found.setdefault(_WRITES, _WRITES.at(line))
            self.written.add(target)

    def _note_paths(self, values: Iterable[object], line: SourceLine | None) -> None:
        """Guards the files that a library is given, since compiled code opens them unheard."""
        for value in values:
            is_path = type(value) is str or issubclass(type(value), pathlib.PurePath)
            name = str(value) if is_path else ""
            if name and os.path.isfile(name) and can_be_stamped(name):
                self.files.setdefault(name, (OpenedFile(name, line), stamp_of(name)))

    def _note_system(self, frame: FrameType) -> None:
        if requester := _requester(frame):
            line = _users_line(requester)
            self._found[line] = SYSTEM.at(line)

    def _note_file(self, frame: FrameType, opener: object, first: object) -> None:
        """Notes a file that is opened for reading, so that a change to it invalidates the trace."""
        requester = _requester(frame)
        if requester is None:
            return
        try:
            name = path_read_by(frame, opener, first)
        except LookupError:
            self._note_system(frame)
            return
        if name is None:
            return
        line = _users_line(requester)
        if can_be_stamped(name):
            self.files.setdefault(name, (OpenedFile(name, line), stamp_of(name)))
        elif author_of(requester) is Author.USER:
            self._found[line] = SYSTEM.at(line)
        elif os.path.isfile(name):  # A library may only be counting the processors.
            self._kernel_files.setdefault(name, (line, first_bytes(name)))
        else:
            self.uncertain = SYSTEM.at(line)

    def restore_generators(self) -> None:
        """Puts back the state of the random generators that the run drew from."""
        drawn = [found for key, found in self._global_generators.items() if key in self._found]
        for _, state in (*drawn, *self._reachable_states):
            if not state.holds():
                state.restore()

    def objects_given_to_libraries(self) -> frozenset[int]:
        return frozenset(self._objects if self._is_deaf else self.given_to_libraries)

    def library_settings(self) -> frozenset[Place]:
        """The settings that the run may have read, and has left as they were."""
        return frozenset(place for place, value in self._settings.items() if place.get() is value)

    def has_run(self, code: CodeType) -> bool:
        return self._is_deaf or any(is_same_definition(code, other) for other in self.ran)

    def definitions_run(self, unseen: Iterable[tuple[str, int]]) -> frozenset[tuple[str, int]]:
        """The name and first line of each function that ran, or `unseen` if nothing was heard."""
        ran = ((code.co_name, code.co_firstlineno) for code in self.ran)
        return frozenset(unseen if self._is_deaf else ran)

    def impurities(self, later: ImpurityCandidates) -> list[Impurity]:
        """What the run used that no guard can follow. `later` is from guards built after it."""
        found = [*later.certain.values()]
        if self._is_deaf:
            found += later.if_unmonitored[:1]
        found += [v for v, state in self._reachable_states if not state.holds()]
        is_watched = set(self._by_line) if not self._is_deaf else set()
        found += [v for v in later.if_line_runs if v.line in self._lines_run or v not in is_watched]
        for path, (opened, stamp) in self.files.items():
            if stamp_of(path) not in (stamp, None):
                remedy = "Read and write it outside, and pass in what it holds"
                found.append(
                    Impurity(f"changes the file `{path}` and reads it", remedy, opened.line)
                )
        return [*found, *self._found.values()]


def _is_compiled_reader(callee: object) -> bool:
    """Whether `callee` is a library's function or class in C that may open a file."""
    is_compiled = type(callee) is not types.FunctionType and not intercepts_lookups(callee)
    return is_compiled and author_of_value(callee) is Author.LIBRARY and may_read_files(callee)


def _is_opaque_to_libraries(value: object) -> bool:
    """Whether a library would only call or compute with `value`, and not look into it."""
    closed = (jax.Array, jax.core.Tracer, types.FunctionType, types.MethodType)
    return issubclass(type(value), closed) or is_machinery(value)


def _is_unseeded(frame: FrameType) -> bool:
    return frame.f_code is _SEEDING and frame.f_locals.get("a") is None


def _requester(frame: FrameType) -> FrameType | None:
    """The user's or a library's frame for which something is done.

    None if it is part of an import, of reading source for a message, or of JAX's or our own work.
    """
    requester = None
    for outer in stack(frame):
        author = author_of(outer)
        variables = outer.f_globals
        if variables is vars(linecache) or is_importing(outer):
            return None
        if requester is None and author in (Author.JAX, Author.TRACEFN):
            return None
        if requester is None and author in (Author.USER, Author.LIBRARY, Author.NUMPY):
            requester = outer
        if author is Author.TRACEFN:
            break
    is_through_numpy = requester is not None and author_of(requester) is Author.NUMPY
    outside = (f for f in stack(requester) if author_of(f) not in (Author.NUMPY, Author.PYTHON))
    requester = next(outside, requester) if is_through_numpy else requester
    return None if requester is None or author_of(requester) is Author.TRACEFN else requester


def _users_line(frame: FrameType) -> SourceLine | None:
    user = next((outer for outer in stack(frame) if author_of(outer) is Author.USER), None)
    return user and SourceLine(user.f_code.co_filename, user.f_lineno)
