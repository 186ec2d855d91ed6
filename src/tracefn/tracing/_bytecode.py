"""Finds what a piece of code can read from outside itself, without running it."""

import dis
import importlib.util
import weakref
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"})
_CONSTANT_LOADS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_FILLERS = frozenset({"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "NOT_TAKEN"})
_ANY_ATTRIBUTE = frozenset(
    {
        "getattr",
        "hasattr",
        "vars",
        "dir",
        "__dict__",
        "attrgetter",
        "asdict",
        "astuple",
        "format",
        "repr",
        "hash",
    }
)
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
ONLY_WRITE = frozenset({"append", "appendleft", "extend", "insert", "add", "clear", "update"})
"""Methods of containers that tell the caller nothing about the contents."""


class Step(NamedTuple):
    is_attribute: bool
    key: Any


class Read(NamedTuple):
    """A name, and the attributes and constant keys that follow it: `cfg.opts["lr"]`."""

    origin: str  # "global", "cell" or "import"
    name: str
    steps: tuple[Step, ...]
    line: int
    use: str
    """What happens to the value: `"store"` into it, a `"bare call"`, or `"any"`."""


class CodeReads(NamedTuple):
    reads: tuple[Read, ...]
    attributes: dict[str, int]
    """Every attribute name that is read from anything, with its first line."""
    any_attribute: bool
    """Whether it may read attributes that it does not name."""
    any_global: bool
    bare_calls: set[str]
    """The names of whatever is called with no arguments."""


_cache: "weakref.WeakKeyDictionary[CodeType, CodeReads]" = weakref.WeakKeyDictionary()


def reads_of(code: CodeType, at_call_time: Collection[Any] = ()) -> CodeReads:
    """What `code` and the functions defined in it can read, but for those run `at_call_time`."""
    if code not in _cache:
        _cache[code] = _collect(code, ())
    found = _cache[code]
    skipped = [c for c in at_call_time if c.co_name not in found.bare_calls]
    return _collect(code, skipped) if skipped else found


def _collect(code: CodeType, skipped: Collection[CodeType]) -> CodeReads:
    reads: dict[tuple[Any, ...], Read] = {}
    attributes: dict[str, int] = {}
    names: set[str] = set()
    bare_calls: set[str] = set()
    for part, cells in _parts(code, frozenset(code.co_freevars), skipped):
        names.update(part.co_names)
        for read in _scan(part, cells, attributes, names, bare_calls):
            reads.setdefault((*read[:3], read.use), read)
    any_global = any(read.name in _ANY_GLOBAL for read in reads.values())
    any_attribute = not names.isdisjoint(_ANY_ATTRIBUTE)
    return CodeReads(tuple(reads.values()), attributes, any_attribute, any_global, bare_calls)


def _parts(
    code: CodeType, cells: frozenset[str], skipped: Collection[CodeType]
) -> Iterator[tuple[CodeType, frozenset[str]]]:
    yield code, cells
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and not any(is_same_definition(inner, c) for c in skipped):
            yield from _parts(inner, cells.intersection(inner.co_freevars), skipped)


def is_same_definition(code: CodeType, ran: CodeType) -> bool:
    """Whether `ran` is `code`, or what control-flow conversion made of it."""
    if (code.co_name, code.co_firstlineno) != (ran.co_name, ran.co_firstlineno):
        return False
    # Two lambdas can share a line, but not the columns of what they load.
    return code == ran or _load_positions(code) <= set(ran.co_positions())


def _load_positions(code: CodeType) -> set[Any]:
    loads = (i for i in dis.get_instructions(code) if i.opname in _GLOBAL_LOADS | _CELL_LOADS)
    return {tuple(instruction.positions or ()) for instruction in loads}


def _scan(
    code: CodeType,
    cells: frozenset[str],
    attributes: dict[str, int],
    names: set[str],
    bare_calls: set[str],
) -> Iterator[Read]:
    instructions: list[dis.Instruction] = []
    joins, joined = set(), False
    for instruction in dis.get_instructions(code):
        joined = joined or instruction.is_jump_target
        if instruction.opname not in _FILLERS:
            if joined:
                joins.add(len(instructions))
            instructions.append(instruction)
            joined = False
    for index, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if (operation, instruction.arg) == ("CALL", 0):
            bare_calls.add(str(instructions[index - 1].argval))
        elif operation in _ATTRIBUTE_LOADS:
            attributes.setdefault(name, line)
        elif operation == "MATCH_CLASS" or _compares_two_names(instructions[index - 2 : index + 1]):
            names.add("getattr")  # A dataclass's `==` reads all its fields.
        elif operation == "IMPORT_NAME":
            level = instructions[index - 2].argval
            yield Read("import", "." * (level or 0) + name, (), line, "any")
        elif operation in _GLOBAL_LOADS or (operation in _CELL_LOADS and name in cells):
            steps, use = _follow(instructions, index + 1, joins)
            yield Read("global" if operation in _GLOBAL_LOADS else "cell", name, steps, line, use)


def _compares_two_names(window: Sequence[dis.Instruction]) -> bool:
    if len(window) < 3 or window[2].opname != "COMPARE_OP" or window[2].argval not in ("==", "!="):
        return False
    return window[1].opname.startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")) and (
        window[0].opname.startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF"))
        or window[1].opname.count("LOAD_FAST") == 2
    )


def _follow(
    instructions: Sequence[dis.Instruction], index: int, joins: set[int]
) -> tuple[tuple[Step, ...], str]:
    steps = []
    # Where branches join, the value on the stack may be another one.
    while index + 1 < len(instructions) and index not in joins:
        this, following = instructions[index : index + 2]
        keyed = this.opname in _CONSTANT_LOADS and index + 1 not in joins
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps.append(Step(True, this.argval))
            index += 1
        elif keyed and (following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"):
            steps.append(Step(False, this.argval))
            index += 2
        elif this.opname == "STORE_ATTR" or (keyed and following.opname == "STORE_SUBSCR"):
            return tuple(steps), "store"
        else:
            return tuple(steps), "bare call" if (this.opname, this.arg) == ("CALL", 0) else "any"
    return tuple(steps), "any"


def imported_name(name: str, namespace: dict[str, Any]) -> str:
    """The absolute name of a module that code in `namespace` imports."""
    try:
        return importlib.util.resolve_name(name, namespace.get("__package__"))
    except ImportError:
        return name
