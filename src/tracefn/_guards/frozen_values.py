"""Notices what a body reads that no guard can follow: a trace repeats its one value for ever."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from .._base.describe import with_article
from .._objects.keys import strict_key
from .._objects.kinds import progress_of
from .._objects.ownership import SourceLine, is_users
from .origins import Origin, Use, root_of

_CLOCKS = {
    "time": "time perf_counter monotonic process_time time_ns perf_counter_ns monotonic_ns "
    "process_time_ns localtime gmtime",
    "datetime": "now utcnow today",
    "date": "today",
}
_ENTROPY = {"posix": "urandom", "nt": "urandom", "uuid": "uuid1 uuid4"}
_SEEDED_IF_GIVEN = frozenset({"default_rng", "RandomState", "Random"})
_FILE_READERS = frozenset(
    "open input load loadtxt genfromtxt fromfile read_text read_bytes read_csv read_json "
    "read_parquet read_pickle imread".split()
)
_NAME_FINDERS = frozenset({"globals", "eval", "exec", "__import__", "import_module"})
_REPEATS = "while tracing, so every call repeats it"
_CLOCK = "reads the clock", _REPEATS, "Pass the time in as an array"
_RANDOM = "draws host random numbers", _REPEATS, "Pass in a `jax.random` key and draw from that"
_FILE = "reads a file", _REPEATS, "Read it outside, and pass in what it holds"
_COMPUTED_NAME = (
    "looks up a name that it works out",
    "so a change to that value goes unseen",
    "Name it directly, or pass it in",
)


class Frozen(NamedTuple):
    """Something that a trace cannot follow, in words, with the line that reads it."""

    action: str
    consequence: str
    remedy: str
    line: SourceLine | None

    def message(self, name: str) -> str:
        where = f" at {self.line}" if self.line else ""
        comma = "" if self.consequence is _REPEATS else ","
        return f"`{name}` {self.action}{where}{comma} {self.consequence}. {self.remedy}."


def or_assume_constant(remedy: str, path: str) -> str:
    return f'{remedy}, or add `assume_constant=["{path}"]` if it never changes'


def _generator_state(value: Any) -> object:
    """A snapshot of a random generator's state, or None for anything else."""
    module = str(getattr(type(value), "__module__", ""))
    if module.startswith("numpy.random") and hasattr(value, "standard_normal"):
        state = value.get_state() if hasattr(value, "get_state") else value.bit_generator.state
        return strict_key(state, arrays=True)
    return value.getstate() if (module, type(value).__name__) == ("random", "Random") else None


class FrozenValues:
    """The generators, clocks, iterators, files and unknown objects that a body can reach."""

    def __init__(self) -> None:
        self._certain: dict[object, Frozen] = {}
        self._if_changed: dict[int, tuple[Callable[[], object], object, Frozen]] = {}
        self._suspects: dict[SourceLine, tuple[str, str, str]] = {}
        """Calls that count only if their line runs."""
        self._lines_run: set[tuple[str, int]] | None = None

    @staticmethod
    def is_generator(value: object) -> bool:
        return _generator_state(value) is not None

    def consider(self, value: object, origin: Origin, context: str = "any") -> None:
        """Looks at a value that code names. `context` is that of its `Mention`."""
        line, is_method = origin.line, type(value).__name__ in _METHOD_TYPES
        owner = getattr(value, "__self__", None) if is_method else None
        for source in (value, owner):
            if self.is_generator(source):
                self._watch(source, _generator_state, Frozen(*_RANDOM, line))
        if line is None or not (is_method or isinstance(value, type)):
            return
        name, module = getattr(value, "__name__", ""), str(getattr(value, "__module__", ""))
        is_unseeded = context == "bare call" and name in _SEEDED_IF_GIVEN
        if name in _CLOCKS.get(owner.__name__ if isinstance(owner, type) else module, "").split():
            self._suspects[line] = _CLOCK
        elif name in (*_ENTROPY.get(module, "").split(), "SystemRandom") or (
            is_unseeded and module.startswith(("numpy.", "random"))
        ):
            self._suspects[line] = _RANDOM
        elif is_users(value) or module.startswith("tracefn"):
            return
        elif name in _FILE_READERS and context != "writing":
            self._suspects[line] = _FILE
        elif name in _NAME_FINDERS and (context != "constant call" or "import" in name):
            self._suspects[line] = _COMPUTED_NAME

    def consider_methods(self, line_reading: Callable[[str], SourceLine | None]) -> None:
        """Looks for the methods of paths, whose objects are mostly made in the body."""
        for line in filter(None, map(line_reading, ("read_text", "read_bytes"))):
            self._suspects[line] = _FILE

    def _watch(self, value: object, state: Callable[[Any], object], frozen: Frozen) -> None:
        if id(value) not in self._if_changed:
            read = functools.partial(state, value)
            self._if_changed[id(value)] = read, read(), frozen

    def _note(self, origin: Origin, action: str, consequence: str, remedy: str) -> None:
        if origin.use is Use.READ:
            self._certain[origin.path] = Frozen(action, consequence, remedy, origin.line)

    def note_iterator(self, origin: Origin, iterator: object) -> None:
        words = f"advances the iterator `{origin.path}`", _REPEATS, "Pass its next item in"
        if not origin.in_library:
            self._note(origin, *words)
        elif origin.use is Use.READ:
            self._watch(iterator, progress_of, Frozen(*words, origin.line))

    def note_file(self, origin: Origin, file: io.IOBase) -> None:
        if not origin.in_library and not file.closed and file.readable():
            self._note(origin, f"reads the file `{origin.path}`", *_FILE[1:])

    def note_unknown(self, origin: Origin, value: object) -> None:
        if not origin.in_library:
            self._note(
                origin,
                f"uses `{origin.path}`, {with_article(type(value).__name__)} whose state is hidden",
                "so a change to it goes unseen",
                or_assume_constant("Pass in the values that it gives", origin.path),
            )

    def note_large_array(self, origin: Origin) -> None:
        path = spelt_part(origin)
        self._note(
            origin._replace(path=path, use=Use.READ),
            f"reads a large NumPy array in `{path}`",
            "and only a sample of it is compared on each call, so an edit in place may go unseen",
            or_assume_constant("Pass it in, make it a JAX array", path),
        )

    def note_too_large(self, origin: Origin, limit: str) -> None:
        path = root_of(origin.path)
        self._note(
            origin._replace(path=path, use=Use.READ),
            f"reaches over {limit} through `{path}`",
            "which is too many to guard, so a change to them goes unseen",
            or_assume_constant("Pass in what it needs as arrays", path),
        )

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        """Records which suspect lines run. Under a debugger, all are assumed to."""
        if not self._suspects or sys.gettrace() is not None:
            yield
            return
        files = {line.filename for line in self._suspects}
        lines = self._lines_run = set()

        def record(frame: FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename not in files:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return record

        sys.settrace(record)
        try:
            yield
        finally:
            if sys.gettrace() is record:
                sys.settrace(None)

    def used(self, certain: "FrozenValues | None" = None) -> list[Frozen]:
        """After the body has run: those that it used, or may have. A later survey may know more."""
        found = [frozen for read, before, frozen in self._if_changed.values() if read() != before]
        found += [
            Frozen(*words, line)
            for line, words in self._suspects.items()
            if self._lines_run is None or line in self._lines_run
        ]
        return [*found, *(certain or self)._certain.values()]


def spelt_part(origin: Origin) -> str:
    """The path up to where a library's private attributes begin."""
    return origin.path.partition("._")[0] if origin.in_library else origin.path


_METHOD_TYPES = frozenset(
    {"function", "method", "builtin_function_or_method", "cython_function_or_method"}
)
