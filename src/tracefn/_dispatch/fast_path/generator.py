"""Writes the fast path for a call that has just taken the full path.

After `add(x, y)` with two JAX arrays, the source is this, but for the names:

    def fast_path(args, kwargs):
        try:
            if kwargs: return MISS                                      # the arguments
            [x, y] = args
            if type(x) is not Array or x.aval != f32_4: return MISS
            if type(y) is not Array or y.aval != f32_4: return MISS
            if not switch.on or traces.version != 0: return MISS        # XLA is still on
            if not guards_hold(): return MISS
        except Exception:
            return MISS
        outputs = jitted(x, y)                                          # the program
        traces.hits += 1
        log.calls += 1
        history.calls += 1
        return outputs[0]                                               # the result

Stores such as `self.w = outputs[1]` are written out too. For a call with more to do, such as
padding or a check, the actions call a `Launch`, as the full path does.

Two things are not tested, because that would slow every call: JAX's settings, and the placement of
arrays. If either has changed, JAX traces or compiles again, and we raise `FastPathMiss` from there.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ..._compat.jax.settings import flags, is_debugging_numbers
from ..._compat.jax.versions import get_opaque_trace_state
from ..._execution.compiles import enters_executable
from ..._execution.donation import note_donation
from ..._execution.launch import Launch
from ..._execution.program import Program
from ..._guards.inputs import LiftedArray, LiftedInput
from ..._objects.containers import Node, StateLeaf, split
from ..._objects.keys import is_same_value
from ..._objects.storage.holders import DirectAccess
from ..._objects.wide_numbers import is_wide, would_wrap
from ..._record.storms import CallHistory
from ..._signatures.calls import Call
from ..._state.captures import CallTime
from ..._state.frames import TOP_LEVEL
from ..._state.python_numbers import as_operand, operand_type
from ..._state.variable import Variable
from ..._state.write_back import Updates, acquire, consume, release
from ..._tracing.effects import ModuleWrite, as_assignments
from ..._tracing.recipes import PassedLeaf
from ..._tracing.results import Results
from ..prepared_calls import PreparedCall
from .matchers import Matcher, Unmatchable, require_array, require_leaf
from .source import FastPathSource, listed

# These primitives are told which PRNG to use, and JAX's cache does not notice that setting.
_MAKERS_OF_KEYS = frozenset({"random_seed", "random_wrap"})
# A result with more parts is built sooner by JAX's `unflatten` than by a Python expression.
_MOST_PARTS_IN_AN_EXPRESSION = 8


def argument_tests(
    args: tuple[object, ...], kwargs: Mapping[str, object], prepared: PreparedCall
) -> Matcher | None:
    """Begins the fast path for calls like this one. Returns None if they need the full path.

    This must come before the call runs, since the call may change its arguments in place.
    """
    if not _can_have_fast_path(prepared):
        return None
    try:
        return _match_arguments(FastPathSource(), args, kwargs, prepared.call)
    except (Unmatchable, RecursionError):
        return None


def fast_path_for(
    matcher: Matcher | None,
    prepared: PreparedCall,
    guards_hold: Callable[[], bool] | None,
    history: CallHistory,
) -> FastPathSource | None:
    """Completes the fast path from `argument_tests` once the call has run, or returns None.

    `guards_hold` tests all guards but those of the lifted inputs: the arrays that are read from
    objects and globals on each call. It is None for a ConcreteFunction, which has no guards.
    """
    if matcher is None:
        return None
    source = matcher.source
    guards = prepared.traces.guards
    lifted = guards.dependencies.inputs.values() if guards and guards_hold else ()
    try:
        operands = {
            lifted_input.place.id: _match_lifted_input(source, lifted_input)
            for lifted_input in lifted
        }
    except (Unmatchable, RecursionError):
        return None
    for index in prepared.runner.narrowed:
        if is_wide(prepared.call.leaves[index]):
            source.miss_if(source.call(would_wrap, matcher.leaves[index]))
    _require_unshared(matcher, prepared)
    _require_same_state(source, prepared)
    if guards_hold is not None:
        source.miss_if(f"not {source.call(guards_hold)}")
    inputs = _write_inputs(source, prepared, matcher.leaves, operands)
    result = _write_run(source, prepared, matcher, inputs)
    source.actions += [
        f"{source.constant(prepared.traces)}.hits += 1",
        f"{source.constant(prepared.traces.definition.log)}.calls += 1",
        f"{source.constant(history)}.calls += 1",
        f"return {result}",
    ]
    return source


def _can_have_fast_path(prepared: PreparedCall) -> bool:
    runner = prepared.runner
    guards = prepared.traces.guards
    can_repeat_conversions = prepared.call.converters is not None
    if not prepared.uses_executable or not can_repeat_conversions:
        return False
    if runner.trace.flax_written and guards and guards.dependencies.flax_variables:
        return False  # Each call is checked for passing a Flax variable that the body captures too.
    return not any(isinstance(effect, ModuleWrite) for effect in runner.trace.effects)


# The tests.


def _match_arguments(
    source: FastPathSource, args: tuple[object, ...], kwargs: Mapping[str, object], call: Call
) -> Matcher:
    """Adds the tests that a later call passes its arguments as this one does, with equal types."""
    source.miss_if(f"len(kwargs) != {len(kwargs)}" if kwargs else "kwargs")
    names: dict[int | str, str] = dict(enumerate(source.unpack("args", len(args))))
    names |= {key: source.assign(f"kwargs[{source.constant(key)}]") for key in kwargs}
    given: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])
    structure = call.exact.structure
    if structure.keywords:
        source.miss_if(f"[*kwargs] != {source.constant(list(kwargs))}")

    def test_leaf(index: int, name: str, leaf: object) -> None:
        is_converted = index in (call.converters or ())
        if not is_converted and type(leaf) is not type(call.leaves[index]):
            raise Unmatchable
        require_leaf(source, name, leaf, call.exact.types[index])

    matcher = Matcher(source, structure, test_leaf)
    for position, argument in enumerate(call.arguments):
        if argument.passing == "*":
            starred = source.assign(f"tuple({listed(names[at] for at in argument.sources)})")
            matcher.match(starred, tuple(given[at] for at in argument.sources))
        elif argument.sources:
            matcher.match(names[argument.sources[0]], given[argument.sources[0]])
        elif _has_fixed_type(argument.value):
            matcher.skip([call.leaves[index] for index in structure.spans[position]])
        else:
            raise Unmatchable
    flax = matcher.flax_objects
    if len(flax) > 1:  # Those that were distinct objects must still be.
        source.miss_if(f"len(set(map(id, {listed(flax.values())}))) != {len(flax)}")
    return matcher


def _require_unshared(matcher: Matcher, prepared: PreparedCall) -> None:
    """Adds the tests that the body has no second name for a container that it changes."""
    source = matcher.source
    guards = prepared.traces.guards
    nodes = prepared.call.exact.structure.nodes
    if written := [write.position for write in prepared.runner.trace.container_writes]:
        kinds = {node.kind for node in map(nodes.__getitem__, written) if node}
        alike = [matcher.containers[at] for at, x in enumerate(nodes) if x and x.kind in kinds]
        source.miss_if(f"len(set(map(id, {listed(alike)}))) != {len(alike)}")
        reached = source.constant(guards.dependencies.reached if guards else set())
        ids = f"map(id, {listed(matcher.containers[at] for at in written)})"
        source.miss_if(f"not {reached}.isdisjoint({ids})")
    changes = prepared.runner.changes_outside
    if changed := {place.holder.identity for place, _ in changes}:
        read = set().union(*(positions for _, positions in changes))
        ids = f"map(id, {listed(x for at, x in matcher.containers.items() if at in read)})"
        source.miss_if(f"not {source.constant(changed)}.isdisjoint({ids})")


def _has_fixed_type(default: object) -> bool:
    """Whether no change in place can give a parameter's default another signature."""
    if isinstance(default, tuple):
        return all(map(_has_fixed_type, default))
    if isinstance(default, np.ndarray) or hasattr(type(default), "__tracing_key__"):
        return False
    return default is None or isinstance(default, StateLeaf) or split(default) is None


def _match_lifted_input(source: FastPathSource, lifted_input: LiftedInput) -> list[str]:
    """Reads an input from an object or a global, and tests it as its guard does.

    Returns an expression for each of the program's operands that come from it.
    """
    if not lifted_input.holds():
        raise Unmatchable  # The call has left another type there, and the next one traces.
    access = lifted_input.place.holder.access(lifted_input.place.key)
    if access is not None and access.spelling is not None:
        reading = _place_expression(source, access)
    else:
        reading = source.call(lifted_input.read)

    def test_leaf(index: int, name: str, leaf: object) -> None:
        if lifted_input.keys[index] is None:  # It is no input, so it must be the same value.
            traced = source.constant(leaf)
            is_equal = source.call(is_same_value, name, traced)
            source.miss_if(f"{name} is not {traced} and not {is_equal}")
            return
        require_array(source, name, leaf)
        if type(leaf) is int:
            source.miss_if(f"not {source.call(operand_type, name)}")

    matcher = Matcher(source, lifted_input.structure, test_leaf, as_found=True)
    matcher.match(source.assign(reading), lifted_input.read())
    if lifted_input.written and matcher.containers:
        ids = f"map(id, {listed(matcher.containers.values())})"
        source.miss_if(f"not {source.constant(frozenset(lifted_input.written))}.isdisjoint({ids})")
    parts = lifted_input.parts(lifted_input.read()) or []
    operands = []
    for index in lifted_input.positions:
        leaf = matcher.leaves[index]
        is_jax_array = isinstance(parts[lifted_input.structure.leaf_positions[index]], jax.Array)
        operands.append(leaf if is_jax_array else source.call(as_operand, leaf))
    return operands


def _place_expression(source: FastPathSource, access: DirectAccess) -> str:
    """Returns an expression such as `owner.w`, which can be read or assigned."""
    is_weak = isinstance(access.owner, weakref.ref)
    owner = source.assign(source.call(access.owner)) if is_weak else source.constant(access.owner())
    return str(access.spelling).format(owner=owner, name=source.constant(access.name))


def _require_same_state(source: FastPathSource, prepared: PreparedCall) -> None:
    """Adds the tests that XLA is still on, and that the settings JAX does not key on are the same.

    The traces' `version` advances when the user replaces their captures.
    """
    traces = prepared.traces
    plan = prepared.plan
    switch = source.constant(traces.definition.switch)
    source.miss_if(f"not {switch}.on or {source.constant(traces)}.version != {traces.version}")
    if not _MAKERS_OF_KEYS.isdisjoint(p.name for p in plan.program.fingerprint.primitives):
        prng = source.constant(flags.jax_default_prng_impl)
        source.miss_if(f"{source.constant(flags)}.jax_default_prng_impl != {prng}")
    if plan.padding is not None:
        source.miss_if(source.call(is_debugging_numbers))


# The actions.


def _write_inputs(
    source: FastPathSource,
    prepared: PreparedCall,
    leaves: list[str],
    lifted: Mapping[Any, list[str]],
) -> list[str]:
    """Returns an expression for each input of the trace: its captures, then the arguments' arrays.

    The `leaves` that an input signature converts are replaced by their converted values. `lifted`
    has the operands of each lifted input, by its place.
    """
    runner = prepared.runner
    for index, convert in (prepared.call.converters or {}).items():
        source.actions.append(f"leaf{index} = {source.call(convert, leaves[index])}")
        leaves[index] = f"leaf{index}"
    if any(isinstance(capture, CallTime) for capture in runner.captures):
        source.actions.append("evaluated = {}")

    def operand(capture: object) -> str:
        if isinstance(capture, LiftedArray):
            return lifted[capture.source.place.id][capture.part]
        if isinstance(capture, CallTime):
            return source.call(capture.read, "evaluated")
        if isinstance(capture, Variable):
            return f"{source.constant(capture)}._value"
        return source.constant(capture)

    return [*map(operand, runner.captures), *(leaves[index] for index in runner.inputs)]


def _write_run(
    source: FastPathSource, prepared: PreparedCall, matcher: Matcher, inputs: list[str]
) -> str:
    """Adds the actions that run the program and apply its effects. Returns the result's expression.

    It writes the quickest of three forms that fits: `Launch.run` does everything; or the executable
    is called directly and `Launch.finish` does the rest; or all is written out.
    """
    runner = prepared.runner
    plan = prepared.plan
    program = plan.program
    actions = source.actions
    enter = functools.partial(_enter_executable, program)
    launch = Launch(runner, plan, enter, uses_executable=True, is_cached=True)
    assignments = as_assignments(launch.effects, len(program.jaxpr.outvars))
    result = _result_expression(source, runner.trace.results, prepared.call)
    is_written_out = assignments is not None and result is not None

    writes = runner.trace.container_writes
    needed = {*matcher.flax_objects, *(at for x in writes for at in (x.position, *x.reads))}
    containers = f"{{{', '.join(f'{at}: {matcher.containers[at]}' for at in sorted(needed))}}}"
    leaves = listed(source.starred(matcher.leaves))

    if not launch.is_direct or (runner.uses_variables and not is_written_out):
        run = source.call(launch.run, listed(source.starred(inputs)), leaves, containers)
        actions.append(f"result = {run}")
        if runner.donated_leaves:
            donated = listed(matcher.leaves[index] for index in runner.donated_leaves)
            actions.append(source.call(note_donation, source.constant(runner.name), donated))
        return "result"

    prefix = map(source.constant, plan.prefix)
    constants = list(map(source.constant, program.constants))
    operands = source.starred(program.executable.operands([*prefix, *inputs], constants))
    lines = [f"outputs = {source.call(program.executable.jitted, *operands)}"]
    if assignments is None or result is None:
        finish = source.call(launch.finish, "outputs", leaves, containers, "[]")
        actions += [*lines, f"result = {finish}"]
        return "result"

    # No call comes between these assignments, and so no interrupt can.
    lines += [f"{_place_expression(source, place)} = outputs[{at}]" for place, at in assignments]
    if runner.uses_variables and runner.own_updates:
        lines = _under_locks(source, runner.own_updates, lines)
    actions += lines
    return result


def _under_locks(source: FastPathSource, updates: Updates, lines: list[str]) -> list[str]:
    """Wraps `lines` so that they hold the Variables' locks, as `Updates.run_with_values` does."""
    source.miss_if(f"{source.call(get_opaque_trace_state)} != {source.constant(TOP_LEVEL)}")
    return [
        "held = []",
        "try:",
        f"    held.extend(filter({source.constant(acquire)}, {source.constant(updates.locks)}))",
        *(f"    {line}" for line in lines),
        "except (RuntimeError, ValueError) as error:",
        f"    {source.call(updates.explain, 'error')}",
        "    raise",
        "finally:",
        f"    {source.call(consume, f'map({source.constant(release)}, held)')}",
    ]


def _result_expression(source: FastPathSource, results: Results, call: Call) -> str | None:
    """Returns the expression that builds the result from `outputs`, or None if it takes more."""
    returns_an_original = any(
        not isinstance(recipe, PassedLeaf) or is_wide(call.leaves[recipe.leaf])
        for recipe in results.carried.values()
    )
    nodes = results.structure.nodes
    is_all_outputs = results.count == len(results.leaves) and not returns_an_original
    is_plain_tree = all(node.native for node in nodes if node)
    if not (is_all_outputs and is_plain_tree) or results.shared or results.ranks:
        return None
    if results.treedef is not None and len(nodes) > _MOST_PARTS_IN_AN_EXPRESSION:
        return source.call(results.treedef.unflatten, f"outputs[:{results.count}]")

    def container_expression(_: int, node: Node, children: list[object]) -> str:
        """Returns the expression that builds one container from those of its children."""
        parts = list(map(str, children))
        if node.kind is dict:
            by_key = dict(zip(node.keys, parts, strict=True))
            items = (f"{source.constant(key)}: {by_key[key]}" for key in node.order or node.keys)
            return f"{{{', '.join(items)}}}"
        if node.kind is tuple:
            return f"({''.join(f'{part}, ' for part in parts)})"
        return "None" if node.kind is type(None) else source.call(node.build, listed(parts))

    outputs = (f"outputs[{position}]" for position in range(results.count))
    return str(results.structure.fold(outputs, container_expression)[0])


@enters_executable
def _enter_executable(program: Program, inputs: list[object], done: list[object]) -> None:
    operands = program.executable.operands(inputs, program.constants)
    # C code makes the call and keeps its outputs, so an interrupt cannot come between the two.
    done.extend(itertools.starmap(program.executable.jitted, [operands]))
