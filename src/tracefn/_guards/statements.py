"""Reads bytecode a statement at a time: which loads cannot reach a result, and who calls what."""

import dis
from collections.abc import Callable, Iterator, Sequence

_Statement = Sequence[dis.Instruction]

_ENDS = ("POP_", "STORE_", "DELETE_", "RETURN_", "RAISE_", "YIELD_", "JUMP", "FOR_ITER", "END_")
CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_OUTER_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
# These keep nothing of what they are given.
_PURE_CALLS = frozenset({"len", "str", "repr", "format", "type", "next", "get", "join"})
_REPORTS = frozenset({"debug", "info", "warning", "warn", "error", "write", "set_description"})


def _statements(instructions: Sequence[dis.Instruction]) -> Iterator[_Statement]:
    """The runs of instructions that have no jump, and leave the stack as they found it."""
    start = depth = 0
    for index, instruction in enumerate(instructions):
        if instruction.is_jump_target or instruction.opname == "RESUME":
            start, depth = index, 0
        depth += dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if instruction.opname.startswith(_ENDS):
            if depth == 0:
                yield instructions[start : index + 1]
            start, depth = index + 1, 0


def glancing_loads(
    instructions: Sequence[dis.Instruction], is_outer: Callable[[dis.Instruction], bool]
) -> set[int]:
    """The offsets of the loads whose value is only printed, or goes back where it came from."""
    return {load.offset for part in _statements(instructions) for load in _glances(part, is_outer)}


def _glances(statement: _Statement, is_outer: Callable[[dis.Instruction], bool]) -> _Statement:
    last = statement[-1]
    loads = [i for i in statement if i.opname in (*_OUTER_LOADS, *_ATTRIBUTE_LOADS)]
    calls = sum(i.opname in CALLS for i in statement)
    calls -= sum(i.argval in _PURE_CALLS for i in loads)
    path = _first_path(statement)
    if not loads or not path:
        return ()
    if last.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR") and calls <= 0:
        is_attribute = last.opname == "STORE_ATTR"
        same = (i for i in loads if (i.opname in _ATTRIBUTE_LOADS) == is_attribute)
        return [i for i in same if i.argval == last.argval]
    if last.opname == "STORE_SUBSCR" and calls <= 0:
        if any(i.opname == "BINARY_OP" and i.argrepr.endswith("=") for i in statement):
            return path[-1:]
        if path[-1].argval == "get" and len(path) > 1:  # `counts[k] = counts.get(k, 0) + 1`
            return _loads_of(path[-2], loads) if len(_loads_of(path[-2], loads)) > 1 else ()
    if last.opname != "POP_TOP":
        return ()
    callee = path[-1].argval
    if len(path) == 1 and is_outer(path[0]):
        return loads if (callee, calls) in (("print", 1), ("next", 0)) else ()
    if (
        callee in _REPORTS
        and calls == 1
        and any(isinstance(i.argval, str) for i in _constants(statement))
    ):
        return loads
    if callee == "append" and calls == 1 and len(path) > 1:  # `log.append(len(log))`
        own = _loads_of(path[-2], loads)
        return own if len(own) - 1 == sum(i.argval == "len" for i in loads) else ()
    return ()


def _constants(statement: _Statement) -> _Statement:
    return [i for i in statement if i.opname == "LOAD_CONST"]


def _loads_of(load: dis.Instruction, loads: _Statement) -> _Statement:
    return [other for other in loads if other.argval == load.argval]


def _first_path(statement: _Statement) -> _Statement:
    """The loads of the name that a statement starts with, and of the attributes that follow."""
    path: list[dis.Instruction] = []
    for instruction in statement:
        if instruction.opname in _ATTRIBUTE_LOADS or (
            not path and instruction.opname.startswith(("LOAD_FAST", *_OUTER_LOADS))
        ):
            path.append(instruction)
        elif path and instruction.opname != "EXTENDED_ARG":
            break
    return path


def calls_of_paths(
    instructions: Sequence[dis.Instruction],
) -> Iterator[tuple[_Statement, list[str]]]:
    """For each call of a dotted name, its loads, and the last name of each dotted argument."""
    paths: list[list[dis.Instruction]] = []
    for index, instruction in enumerate(instructions):
        if instruction.opname.startswith(("LOAD_FAST", *_OUTER_LOADS)):
            paths.append([instruction])
        elif instruction.opname in _ATTRIBUTE_LOADS:
            if paths and paths[-1][-1] is instructions[index - 1]:
                paths[-1].append(instruction)
        elif instruction.opname in CALLS:
            inside = []
            while paths and _start(paths[-1][0]) >= _start(instruction) > (0, 0):
                inside.append(paths.pop())
            if inside and _start(inside[-1][0]) == _start(instruction):
                yield inside[-1], [name for path in inside[:-1] for name in _names(path[-1])]


def _start(instruction: dis.Instruction) -> tuple[int, int]:
    position = instruction.positions
    return (position.lineno or 0, position.col_offset or 0) if position else (0, 0)


def _names(load: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction can load two local variables."""
    return load.argval if isinstance(load.argval, tuple) else (load.argval,)
