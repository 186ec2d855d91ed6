"""Finds what a piece of code can read from outside itself, without running it."""

import dataclasses
import dis
import importlib.util
import itertools
import re
import sys
import weakref
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any, NamedTuple

from .origins import Use
from .statements import calls_of_paths, glancing_loads

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_NAME_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_CONSTANT_LOADS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_FILLERS = frozenset({"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "NOT_TAKEN"})
_ANY_ATTRIBUTE = frozenset({"vars", "dir", "__dict__", "attrgetter", "asdict", "astuple"})
_ANY_ATTRIBUTE |= {"methodcaller", "getmembers", "__getattribute__", "__getstate__"}
_FORMATTERS = frozenset({"str", "repr", "format"})
_FORMATTING = ("FORMAT_", "CONVERT_VALUE", "BUILD_INTERPOLATION")
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_CONSTRUCTORS = frozenset({"type", "__class__", "replace"})
SET_UP_METHODS = frozenset({"__init__", "__new__", "__post_init__", "tree_unflatten"})
ONLY_WRITE = dict.fromkeys(["append", "extend", "add", "update"], Use.ADD)
"""Methods of containers that tell the caller nothing about the contents."""
ONLY_WRITE |= dict.fromkeys(["appendleft", "insert", "clear"], Use.REARRANGE)
_FORMAT_FIELD = re.compile(r"\{\w*((?:\.\w+)+)")
_WRITING_MODE = re.compile(r"[wax][bt]?")


class KeyName(NamedTuple):
    """The variable that is the key in `table[name]`."""

    source: str  # "global", "cell" or "parameter"
    name: str


class Step(NamedTuple):
    """One attribute or key in a path. A key is a constant or a `KeyName`."""

    is_attribute: bool
    key: Any


class Mention(NamedTuple):
    """A name, and the attributes and keys that follow it: `cfg.opts["lr"]`."""

    source: str  # "global", "cell" or "import"
    name: str
    steps: tuple[Step, ...]
    line: int
    context: str = "any"
    """What happens to the value: a `"store"` into it, a `"bare call"`, a `"constant call"` or one
    that is `"writing"`, `"len"`, `"getattr"` with a name that is not constant, or `"any"`. With
    `"get"`, the last two steps were `.get(key)`."""
    use: Use = Use.READ


@dataclasses.dataclass
class Usage:
    """What code does with objects, whichever they are."""

    attributes: dict[tuple[str, Use], Any] = dataclasses.field(default_factory=dict)
    """Each attribute name with each use that is made of it, and the first line of that."""
    indexed: dict[tuple[str, object], Any] = dataclasses.field(default_factory=dict)
    """Attributes that are read for one key, as in `self.vocab[word]`, with that key."""
    assigned: set[object] = dataclasses.field(default_factory=set)
    """The attributes, constant keys and outer variables that are assigned."""
    handed: dict[Mention, set[str]] = dataclasses.field(default_factory=dict)
    """Each global or closure path that is called, with the last names of its arguments."""
    called: set[str] = dataclasses.field(default_factory=set)
    """The names of whatever is called."""
    habits: set[str] = dataclasses.field(default_factory=set)
    """Of `"any attribute"`, `"any global"`, `"compares"`, `"formats"`, `"searches"`,
    `"constructs"` and `"id"`."""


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
    # That one is a class's own namespace, which only lazy annotations read.
    outer = frozenset(code.co_freevars) - {"__classdict__"}
    for part, cells in _parts(code, outer, skipped):
        for read in _Scan(part, cells, usage, is_outermost=part is code).reads():
            reads.setdefault((*read[:3], *read[4:]), read)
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

    def __init__(
        self, code: CodeType, cells: frozenset[str], usage: Usage, is_outermost: bool
    ) -> None:
        self._code, self._cells, self._usage = code, cells, usage
        self._instructions: list[dis.Instruction] = []
        self._joins: set[int] = set()
        """Where branches meet, so that the value on the stack may be another one."""
        instructions = list(dis.get_instructions(code))
        self._glances = glancing_loads(instructions, self._is_outer)
        self._parameters = _unassigned_parameters(code, instructions) if is_outermost else set()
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

    def _is_outer(self, load: dis.Instruction) -> bool:
        operation = load.opname
        return operation in _GLOBAL_LOADS or (
            operation in _CELL_LOADS and load.argval in self._cells
        )

    def reads(self) -> Iterator[Mention]:
        assigned: set[str] = set()
        glanced: set[str] = set()
        has_branched, by_name = False, -1
        for index, instruction in enumerate(self._instructions):
            operation, name = instruction.opname, instruction.argval
            position = instruction.positions
            line = (position and position.lineno) or self._code.co_firstlineno
            source = "cell" if operation.endswith("DEREF") else "global"
            self._note_usage(index, line)
            has_branched |= instruction.opcode in dis.hasjrel or index in self._joins
            if operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in self._cells):
                self._usage.assigned.add(name)
                yield Mention(source, name, (), line, use=Use.ASSIGN)
                if not has_branched and name not in glanced:
                    assigned.add(name)  # What is read from now on is the code's own value.
            elif operation == "LOAD_CONST" and isinstance(name, str):  # `df.query("a > @limit")`
                yield from (
                    Mention("global", word, (), line) for word in re.findall(r"@(\w+)", name)
                )
            elif operation == "IMPORT_NAME":
                level = self._instructions[index - 2].argval
                yield Mention("import", "." * (level or 0) + name, (), line)
            elif self._is_outer(instruction):
                steps, context, end = self._follow(index + 1)
                if self._is_only_measured(index):
                    context = "len"
                glances = any(i.offset in self._glances for i in self._instructions[index:end])
                use = Use.GLANCE if glances else Use.READ
                glanced |= {name} if glances else set()
                if name not in assigned:
                    context = "getattr" if index == by_name else context
                    yield Mention(source, name, steps, line, context, use)
                if name in ("getattr", "hasattr"):
                    by_name = self._note_getattr(index + 1, line)
        for callee, names in calls_of_paths(self._instructions):
            if names and self._is_outer(callee[0]):
                source = "global" if callee[0].opname in _GLOBAL_LOADS else "cell"
                steps = tuple(Step(True, load.argval) for load in callee[1:])
                called = Mention(source, callee[0].argval, steps, 0)
                self._usage.handed.setdefault(called, set()).update(names)

    def _note_attribute(self, index: int, line: int) -> None:
        instruction, (following, method) = self._instructions[index], self._at(index + 1)
        use = Use.GLANCE if instruction.offset in self._glances else Use.READ
        if following in _ATTRIBUTE_LOADS and method in ONLY_WRITE:
            use = ONLY_WRITE[str(method)]
        elif self._stores(index + 1):
            use = Use.SET_ITEM
        elif use is Use.READ and (key := self._key_at(index + 1) or self._got_key(index + 1)):
            self._usage.indexed.setdefault((instruction.argval, key.key), line)
            return
        self._usage.attributes.setdefault((instruction.argval, use), line)

    def _note_usage(self, index: int, line: int) -> None:
        usage, instruction = self._usage, self._instructions[index]
        operation, name = instruction.opname, instruction.argval
        if (operation, name) == ("CALL", 0):
            usage.called.add(str(self._instructions[index - 1].argval))
        elif operation in _ATTRIBUTE_LOADS or operation in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            self._note_attribute(index, line)
        elif operation == "STORE_ATTR" and self._code.co_name not in SET_UP_METHODS:
            usage.assigned.add(name)
            usage.attributes.setdefault((name, Use.ASSIGN), line)
        elif operation == "STORE_SUBSCR" and self._at(index - 1)[0] in _CONSTANT_LOADS:
            usage.assigned.add(self._at(index - 1)[1])
        elif operation == "LOAD_CONST" and isinstance(name, str):
            for field in ".".join(_FORMAT_FIELD.findall(name)).split("."):
                usage.attributes.setdefault((field, Use.READ), line)
        elif operation == "MATCH_CLASS":
            usage.habits.add("any attribute")
        elif operation.startswith(_FORMATTING) or instruction.argrepr == "%":
            usage.habits.add("formats")
        elif operation in ("COMPARE_OP", "CONTAINS_OP"):
            usage.habits.update(["searches"] if operation == "CONTAINS_OP" else [])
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
                self._usage.attributes.setdefault((name, Use.READ), line)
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

    def _key(self, index: int) -> Step | None:
        """The constant or the variable that is loaded here, if a survey can know its value."""
        operation, value = self._at(index)
        if operation in _CONSTANT_LOADS:
            return None if isinstance(value, slice) else Step(False, value)
        if operation.startswith("LOAD_FAST") and value in self._parameters:
            return Step(False, KeyName("parameter", str(value)))
        if operation and self._is_outer(self._instructions[index]):
            return Step(
                False, KeyName("global" if operation in _GLOBAL_LOADS else "cell", str(value))
            )
        return None

    def _key_at(self, index: int) -> Step | None:
        """The key of a subscript that starts here."""
        return self._key(index) if self._at(index + 1)[0] == "BINARY_SUBSCR" else None

    def _got_key(self, index: int) -> Step | None:
        """The key of a `.get(key)` or `.get(key, default)` that starts here."""
        operation, name = self._at(index)
        if operation not in _ATTRIBUTE_LOADS or name != "get":
            return None
        following = self._at(index + 2)
        has_default = following[0].startswith("LOAD_") and self._at(index + 3) == ("CALL", 2)
        return self._key(index + 1) if following == ("CALL", 1) or has_default else None

    def _follow(self, index: int) -> tuple[tuple[Step, ...], str, int]:
        """The steps from here on, their `Mention.context`, and where they end."""
        steps: list[Step] = []
        while True:
            (operation, value), following = self._at(index), self._at(index + 1)
            if key := self._got_key(index):
                return (*steps, Step(True, "get"), key), "get", index
            if operation in _ATTRIBUTE_LOADS:
                steps.append(Step(True, value))
                index += 1
            elif key := self._key_at(index):
                steps.append(key)
                index += 2
            else:
                break
        context = "store" if self._stores(index) else "any"
        if operation in _CONSTANT_LOADS and following == ("CALL", 1):
            context = "bare call" if value is None else "constant call"
        elif (operation, value) == ("CALL", 0):
            context = "constant call" if self._key_at(index + 1) else "bare call"
        elif self._has_writing_mode(index):
            context = "writing"
        return tuple(steps), context, index

    def _has_writing_mode(self, index: int) -> bool:
        """Whether the rest of the line has a string such as `"w"`."""
        line = getattr(self._instructions[index - 1].positions, "lineno", None)
        rest = itertools.takewhile(
            lambda other: getattr(other.positions, "lineno", None) == line,
            self._instructions[index : index + 20],
        )
        texts = (str(other.argval) for other in rest if other.opname == "LOAD_CONST")
        return any(map(_WRITING_MODE.fullmatch, texts))


def _unassigned_parameters(code: CodeType, instructions: list[dis.Instruction]) -> set[str]:
    parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for instruction in instructions:
        if instruction.opname.startswith(("STORE_FAST", "DELETE_FAST", "LOAD_FAST_AND_CLEAR")):
            names = instruction.argval
            parameters -= set(names if isinstance(names, tuple) else [names])
    return parameters


def imported_name(name: str, namespace: dict[str, Any]) -> str:
    """The absolute name of a module that code in `namespace` imports."""
    try:
        return importlib.util.resolve_name(name, namespace.get("__package__"))
    except ImportError:
        return name
