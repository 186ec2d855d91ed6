"""Collects the Python source of one fast path, and compiles it.

No value is ever written into the text. Each is given a name in the function's globals, so the
user's strings cannot become code, and calls that differ only in sizes or values have equal text.
"""

import builtins
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType

from ..._execution.compiles import ENTRY_FILE
from ..._objects.signal_handlers import raise_if_from_handler

MISS = object()
"""What a fast path returns for a call that it does not serve. It has then done nothing."""
FastPath = Callable[[tuple[object, ...], dict[str, object]], object]
"""Takes a call's positional and keyword arguments, and returns its result or `MISS`."""

_TEMPLATE = """\
def fast_path(args, kwargs):
    try:
        {tests}
    except Exception as error:
        raise_if_from_handler(error)
        return MISS
    {actions}
"""


class FastPathSource:
    """The lines of a fast path: first its tests, then its actions.

    A test has no side effects, and misses if it raises. The actions run once all tests have passed.
    The methods take and return Python expressions, as strings.
    """

    def __init__(self) -> None:
        self._tests: list[str] = []
        self.actions: list[str] = []
        # C code that imports a module, as JAX's does, needs `__builtins__` in its caller's globals.
        self._globals: dict[str, object] = {"MISS": MISS, "__builtins__": vars(builtins)}
        self._globals["raise_if_from_handler"] = raise_if_from_handler
        self._names = (f"v{number}" for number in itertools.count())
        self._constants: dict[int, str] = {}
        self._lists: dict[str, tuple[str, list[str]]] = {}
        """For `starred`: the name and the items of each list from `items`, by its first item."""

    def constant(self, value: object) -> str:
        """Returns a global name for `value`, which the fast path then keeps alive."""
        if id(value) not in self._constants:
            name = next(self._names)
            self._constants[id(value)] = name
            self._globals[name] = value
        return self._constants[id(value)]

    def call(self, function: object, *arguments: str) -> str:
        """Returns the expression that calls `function`. It adds no line."""
        return f"{self.constant(function)}({', '.join(arguments)})"

    def assign(self, expression: str) -> str:
        """Adds a test line that stores `expression` in a new variable, and returns its name."""
        name = next(self._names)
        self._tests.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """Adds the test that `expression` has `count` items, and returns a variable for each."""
        names = list(itertools.islice(self._names, count))
        self._tests.append(f"{listed(names)} = {expression}")
        return names

    def miss_if(self, condition: str) -> None:
        self._tests.append(f"if {condition}: return MISS")

    def items(self, name: str, count: int) -> list[str]:
        """Returns an expression for each item of the list `name`, which has `count` of them."""
        items = [f"{name}[{index}]" for index in range(count)]
        self._lists[items[0]] = name, items
        return items

    def starred(self, expressions: Sequence[str]) -> list[str]:
        """Shortens a row of arguments, by writing `*name` for all the `items` of one list."""
        parts = []
        index = 0
        while index < len(expressions):
            name, items = self._lists.get(expressions[index], ("", []))
            if items and expressions[index : index + len(items)] == items:
                parts.append(f"*{name}")
                index += len(items)
            else:
                parts.append(expressions[index])
                index += 1
        return parts

    @functools.cached_property
    def text(self) -> str:
        tests = "\n        ".join(self._tests)
        actions = "\n    ".join(self.actions)
        return _TEMPLATE.format(tests=tests, actions=actions)

    def compiled(self) -> FastPath:
        # Python specialises a code object for the globals that it runs with. Two fast paths that
        # shared one would keep undoing that for each other, so each gets a copy.
        return FunctionType(_code_of(self.text).replace(), self._globals)


def listed(expressions: Iterable[str]) -> str:
    return f"[{', '.join(expressions)}]"


@functools.lru_cache(maxsize=256)
def _code_of(text: str) -> CodeType:
    module = compile(text, ENTRY_FILE, "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
