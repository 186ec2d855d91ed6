"""Finds what a piece of code can read from outside itself, without running it."""

import dataclasses
import dis
import importlib.util
import sys
import weakref
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_NAME_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_CONSTANT_LOADS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_FILLERS = frozenset({"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "NOT_TAKEN"})
_ANY_ATTRIBUTE = frozenset({"vars", "dir", "__dict__", "attrgetter", "asdict", "astuple"})
_FORMATTERS = frozenset({"str", "repr", "format"})
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_CONSTRUCTORS = frozenset({"type", "__class__", "replace"})
ONLY_WRITE = frozenset({"append", "appendleft", "extend", "insert", "add", "clear", "update"})
"""Methods of containers that tell the caller nothing about the contents."""


class Step(NamedTuple):
    """One attribute or constant key in a path."""

    is_attribute: bool
    key: Any


class Mention(NamedTuple):
    """A name, and the attributes and constant keys that follow it: `cfg.opts["lr"]`."""

    source: str  # "global", "cell" or "import"
    name: str
    steps: tuple[Step, ...]
    line: int
    use: str
    """What happens to the value: a `"store"` into it, a `"bare call"`, `"len"`, `"getattr"` with a
    name that is not constant, or `"any"`. With `"get"`, the last two steps were `.get(key)`."""


@dataclasses.dataclass
class Usage:
    """What code does with objects, whichever they are."""

    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Each attribute name that is read, with its first line."""
    written_to: set[str] = dataclasses.field(default_factory=set)
    """Attributes that are read only to add to them, as in `self.log.append(x)`."""
    called: set[str] = dataclasses.field(default_factory=set)
    """The names of whatever is called."""
    habits: set[str] = dataclasses.field(default_factory=set)
    """Of `"any attribute"`, `"any global"`, `"compares"`, `"formats"`, `"constructs"`, `"id"`."""


class CodeMentions(NamedTuple):
    """All that one code object says about the world outside it."""

    reads: tuple[Mention, ...]
    usage: Usage


_cache: "weakref.WeakKeyDictionary[CodeType, CodeMentions]" = weakref.WeakKeyDictionary()


def mentions_in(code: CodeType, at_call_time: Collection[CodeType] = ()) -> CodeMentions:
    """What `code` and the functions defined in it can read, but for those run `at_call_time`."""
    if code not in _cache:
        _cache[code] = _collect(code, ())
    found = _cache[code]
    skipped = [c for c in at_call_time if c.co_name not in found.usage.called]
    return _collect(code, skipped) if skipped else found


def _collect(code: CodeType, skipped: Collection[CodeType]) -> CodeMentions:
    reads: dict[tuple[Any, ...], Mention] = {}
    usage = Usage()
    for part, cells in _parts(code, frozenset(code.co_freevars), skipped):
        for read in _Scan(part, cells, usage).reads():
            reads.setdefault((*read[:3], read.use), read)
    return CodeMentions(tuple(reads.values()), usage)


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
    loads = (i for i in dis.get_instructions(code) if i.opname in _GLOBAL_LOADS | _CELL_LOADS)
    return code == ran or {tuple(i.positions or ()) for i in loads} <= set(ran.co_positions())


class _Scan:
    """One pass over a code object's instructions."""

    def __init__(self, code: CodeType, cells: frozenset[str], usage: Usage) -> None:
        self._code, self._cells, self._usage = code, cells, usage
        self._instructions: list[dis.Instruction] = []
        self._joins: set[int] = set()
        """Where branches meet, so that the value on the stack may be another one."""
        instructions = list(dis.get_instructions(code))
        # A callee has a NULL on the stack beside it: before it until Python 3.13, then after.
        beside = -1 if sys.version_info >= (3, 13) else 1
        for index, instruction in enumerate(instructions):
            if instruction.opname == "PUSH_NULL":
                usage.called.add(str(instructions[index + beside].argval))
            elif instruction.opname == "LOAD_METHOD" or "NULL" in instruction.argrepr:
                usage.called.add(str(instruction.argval))
            if instruction.is_jump_target:
                self._joins.add(len(self._instructions))
            if instruction.opname not in _FILLERS:
                self._instructions.append(instruction)

    def _at(self, index: int) -> tuple[str, object]:
        """The operation and argument that can only come straight after the one before."""
        if index in self._joins or not 0 <= index < len(self._instructions):
            return "", None
        instruction = self._instructions[index]
        subscript = instruction.opname == "BINARY_OP" and instruction.argrepr == "[]"
        return "BINARY_SUBSCR" if subscript else instruction.opname, instruction.argval

    def reads(self) -> Iterator[Mention]:
        assigned: set[str] = set()
        has_branched, by_name = False, -1
        for index, instruction in enumerate(self._instructions):
            operation, name = instruction.opname, instruction.argval
            position = instruction.positions
            line = (position and position.lineno) or self._code.co_firstlineno
            self._note_usage(index, line)
            has_branched |= instruction.opcode in dis.hasjrel or index in self._joins
            if operation in ("STORE_GLOBAL", "STORE_DEREF") and not has_branched:
                assigned.add(name)  # What is read from now on is the code's own value.
            elif operation == "IMPORT_NAME":
                level = self._instructions[index - 2].argval
                yield Mention("import", "." * (level or 0) + name, (), line, "any")
            elif operation in _GLOBAL_LOADS or (operation in _CELL_LOADS and name in self._cells):
                steps, use = self._follow(index + 1)
                source = "global" if operation in _GLOBAL_LOADS else "cell"
                if self._is_only_measured(index):
                    use = "len"
                if name not in assigned:
                    yield Mention(source, name, steps, line, "getattr" if index == by_name else use)
                if name in ("getattr", "hasattr"):
                    by_name = self._note_getattr(index + 1, line)

    def _note_usage(self, index: int, line: int) -> None:
        usage, instruction = self._usage, self._instructions[index]
        operation, name = instruction.opname, instruction.argval
        if (operation, name) == ("CALL", 0):
            usage.called.add(str(self._instructions[index - 1].argval))
        elif operation in _ATTRIBUTE_LOADS or operation in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            following, method = self._at(index + 1)
            if (following in _ATTRIBUTE_LOADS and method in ONLY_WRITE) or self._stores(index + 1):
                usage.written_to.add(name)
            else:
                usage.attributes.setdefault(name, line)
        elif operation == "MATCH_CLASS":
            usage.habits.add("any attribute")
        elif operation.startswith(("FORMAT_", "CONVERT_VALUE")) or instruction.argrepr == "%":
            usage.habits.add("formats")
        elif operation in ("COMPARE_OP", "CONTAINS_OP"):
            operands = self._instructions[max(0, index - 2) : index]
            if not any(operand.opname in _CONSTANT_LOADS for operand in operands):
                usage.habits.add("compares")
        if operation in _GLOBAL_LOADS or operation in _ATTRIBUTE_LOADS:
            habits = {
                "any attribute": name in _ANY_ATTRIBUTE,
                "any global": name in _ANY_GLOBAL and operation in _GLOBAL_LOADS,
                "formats": name in _FORMATTERS,
                "compares": name == "hash",
                "constructs": name in _CONSTRUCTORS,
                "id": name == "id" and operation in _GLOBAL_LOADS,
            }
            usage.habits.update(habit for habit, has in habits.items() if has)

    def _is_only_measured(self, index: int) -> bool:
        """Whether the name at `index`, with its attributes, is the argument of `len`."""
        before = self._instructions[index - 1]
        is_len = (before.opname, before.argval) == (
            "LOAD_GLOBAL",
            "len",
        ) and "NULL" in before.argrepr
        return is_len and self._at(self._end_of_path(index) or -1) == ("CALL", 1)

    def _end_of_path(self, index: int) -> int | None:
        """Where a name and its attributes end, if one starts here."""
        if not self._at(index)[0].startswith(_NAME_LOADS) or isinstance(self._at(index)[1], tuple):
            return None
        while self._at(index + 1)[0] == "LOAD_ATTR":
            index += 1
        return index + 1

    def _note_getattr(self, index: int, line: int) -> int:
        """Gives the index of a global or cell whose attribute is chosen at run time, or -1."""
        end = self._end_of_path(index)
        if end is not None:
            operation, name = self._at(end)
            following = self._at(end + 1)[0]
            ends = following == "CALL" or self._at(end + 2) == ("CALL", 3)
            if operation in _CONSTANT_LOADS and isinstance(name, str) and ends:
                self._usage.attributes.setdefault(name, line)
                return -1
            root, name = self._at(index)
            is_outer = root in _GLOBAL_LOADS or (root in _CELL_LOADS and name in self._cells)
            if is_outer and operation.startswith(_NAME_LOADS) and following != "BINARY_SUBSCR":
                return index
        self._usage.habits.add("any attribute")
        return -1

    def _stores(self, index: int) -> bool:
        """Whether the value on the stack is about to have an item or attribute assigned."""
        if self._at(index)[0] in _CONSTANT_LOADS:
            return self._at(index + 1)[0] == "STORE_SUBSCR"
        end = self._end_of_path(index)
        return self._at(index)[0] == "STORE_ATTR" or self._at(end or -1)[0] == "STORE_SUBSCR"

    def _follow(self, index: int) -> tuple[tuple[Step, ...], str]:
        steps: list[Step] = []
        while True:
            (operation, value), following = self._at(index), self._at(index + 1)
            if operation in _ATTRIBUTE_LOADS:
                steps.append(Step(True, value))
                index += 1
            elif operation in _CONSTANT_LOADS and following[0] == "BINARY_SUBSCR":
                steps.append(Step(False, value))
                index += 2
            else:
                break
        if operation in _CONSTANT_LOADS and steps[-1:] == [Step(True, "get")]:
            has_default = following[0].startswith("LOAD_") and self._at(index + 2) == ("CALL", 2)
            if following == ("CALL", 1) or has_default:
                return (*steps, Step(False, value)), "get"
        is_none = operation in _CONSTANT_LOADS and value is None and following == ("CALL", 1)
        if is_none or (operation, value) == ("CALL", 0):
            return tuple(steps), "bare call"
        return tuple(steps), "store" if self._stores(index) else "any"


def imported_name(name: str, namespace: dict[str, Any]) -> str:
    """The absolute name of a module that code in `namespace` imports."""
    try:
        return importlib.util.resolve_name(name, namespace.get("__package__"))
    except ImportError:
        return name
