"""The warm call: flatten, one dict look-up, guards, and into the executable.

A route is learnt from a call that took the full path. Whatever a route cannot vouch for (a failed
guard, a compile, another JAX setting) sends the call back there. A kind of call that keeps coming
gets a matcher, which finds its route sooner.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._base.config import config
from .._base.jax_settings import is_debugging_numbers
from .._execution.compiles import enters_executable
from .._execution.donation import note_donation
from .._objects.containers import StateLeaf, is_flax_variable
from .._signatures.calls import Call
from .._signatures.leaf_types import LiteralType, ObjectType
from .._tracing.effects import ModuleWrite
from .._tracing.recipes import Argument, Sources
from .._tracing.results import is_wide
from .leaf_keys import is_same_tree, jax_flatten, keyer_for, static_check
from .matchers import MISS, Ending, Matcher, matcher_for
from .prepared_calls import PreparedCall

# Writing a matcher takes about as long as it saves in this many calls, at any size.
_CALLS_BEFORE_MATCHER = 100
# The primitives that are told which PRNG to use.
_MAKERS_OF_KEYS = frozenset({"random_seed", "random_wrap"})

Route = Callable[[Sequence[Any], Any], Any]
"""Takes a call's leaves and its tree. Gives the result, or `MISS`."""

# `direct_route` without its options. As part of a matcher it takes 3% off a small call.
_SIMPLEST_ROUTE = """\
    if not (switch.on and hold() and traces.version == version):
        return MISS
    outputs = jitted({leaves})
    traces.hits += 1
    log.calls += 1
    history.calls += 1
    return unflatten(outputs)"""


@functools.cache
def _array_type() -> type:
    return type(jax.device_put(np.float32(0)))


def _flatten_to_variables(tree: object) -> Any:
    return jax_flatten(tree, lambda value: isinstance(value, StateLeaf))


def _flatten_noting_flax_variables(tree: object) -> tuple[object, ...]:
    """The list of the Flax variables comes after the leaves."""
    found = []

    def is_leaf(value: object) -> bool:
        kind: Any = type(value)
        if is_flax_variable(kind):
            found.append(value)
        return isinstance(value, StateLeaf)

    leaves, treedef = jax_flatten(tree, is_leaf)
    if len(set(map(id, found))) < len(found):
        raise LookupError  # Shared ones are for the full path.
    return [*leaves, found], treedef


# Each takes apart all that the one before it does, at a higher cost. None means no containers.
_FLATTENERS = (None, jax_flatten, _flatten_to_variables, _flatten_noting_flax_variables)


class WarmCalls:
    """A cache of what the full path decided: a route for each kind of call."""

    __slots__ = ("_latest", "_size", "array_type", "flatten", "matcher", "table")

    def __init__(self) -> None:
        self.table: dict[Any, tuple[_Known, ...]] = {}
        self.matcher: Matcher | None = None
        """That of the latest calls, if they were alike."""
        self._latest: _Known | None = None
        self.flatten: Any = None
        self.array_type: object = None
        """JAX's concrete array class, which has no public name."""
        self._size = 0

    def clear(self) -> None:
        self.table.clear()
        self.matcher = self._latest = None
        self._size = 0

    def call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """The result of the route for these arguments, or `MISS`."""
        array = self.array_type
        try:
            if self.flatten:
                leaves, tree = self.flatten([args, kwargs] if kwargs else args)
            elif kwargs:
                leaves, tree = (*args, *kwargs.values()), tuple(kwargs)
            else:
                leaves, tree = args, ()
            key = tuple([x.aval if type(x) is array else type(x) for x in leaves])
            for known in self.table[key]:
                if known.tree == tree:
                    break
            else:
                return MISS
        except Exception:
            return MISS
        if known is not self._latest:
            self._latest, self.matcher = known, None
        elif known.wait:
            known.wait -= 1
            if not known.wait:
                known.matcher = self._new_matcher(args, kwargs, known)
        else:
            self.matcher = known.matcher
        return known.route(leaves, tree)

    def _new_matcher(
        self, args: tuple[object, ...], kwargs: dict[str, object], known: "_Known"
    ) -> Matcher | None:
        if self.flatten is _flatten_noting_flax_variables:
            return None
        if self.flatten and static_check(known.tree):
            return None
        trees: dict[int | str, jax.tree_util.PyTreeDef] = {
            position: _flatten_to_variables(value)[1] for position, value in enumerate(args)
        }
        for name in sorted(kwargs) if self.flatten else kwargs:
            trees[name] = _flatten_to_variables(kwargs[name])[1]
        try:
            return matcher_for(args, kwargs, trees, self.array_type, known.ending)
        except RecursionError:
            return None

    def _adapt_to(self, call: Call, given: Mapping[int | str, object]) -> None:
        needed = 0
        if self.flatten is not None or not all(map(_is_leaf, given.values())):
            needed = 1 + any(isinstance(leaf, StateLeaf) for leaf in call.leaves)
        if any(node and is_flax_variable(node.kind) for node in call.exact.structure.nodes):
            needed = 3
        if needed > _FLATTENERS.index(self.flatten):
            self.flatten = _FLATTENERS[needed]
            self.clear()
        if self._size > 16 * config.max_cached_traces:
            self.clear()
        self.array_type = _array_type()

    def learn(
        self,
        args: tuple[object, ...],
        kwargs: dict[str, Any],
        prepared: PreparedCall,
        hold: Callable[[], bool],
        history: object,
    ) -> None:
        """Adds a route for calls like this one, if they need nothing from the full path."""
        call = prepared.call
        if not (prepared.uses_executable and call.exact.structure.is_native):
            return
        trace = prepared.runner.trace
        if (
            any(isinstance(x, ModuleWrite) for x in trace.effects)
            or prepared.runner.changes_outside
        ):
            return
        if call.converters is None or not all(
            a.sources or _is_fixed(a.value) for a in call.arguments
        ):
            return
        guards = prepared.traces.guards
        if trace.flax_written and guards and guards.reads.flax_variables:
            return  # Each call has to be checked for passing one of those.
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        self._adapt_to(call, given)
        if self.flatten is None:
            leaves, tree = list(given.values()), tuple(kwargs)
            sizes = dict.fromkeys(given, 1)
        else:
            leaves, tree = self.flatten([args, kwargs] if kwargs else args)
            order = [*range(len(args)), *sorted(kwargs)]
            sizes = {source: len(_flatten_to_variables(given[source])[0]) for source in order}
        sources = _sources(sizes, len(leaves), call)
        if sources is None or not _are_the_same(leaves, sources, call):
            return
        notes_flax = self.flatten is _flatten_noting_flax_variables
        arrange = _arranger(sources, call, len(leaves))
        route, inlined = _route(prepared, hold, history, arrange, notes_flax)
        if self.flatten is not None and (same_statics := static_check(tree)):
            route, inlined = _checking_statics(route, same_statics), None
        types = dict(zip(sources, call.exact.types, strict=True))
        keyers = [
            (index, keyer)
            for index, leaf in enumerate(leaves)
            if index in types and type(leaf) is not self.array_type
            if (keyer := keyer_for(leaf, types[index]))
        ]
        self._size += 1
        key = tuple([x.aval if type(x) is self.array_type else type(x) for x in leaves])
        others = self.table.get(key, ())
        known = next((other.route for other in others if is_same_tree(other.tree, tree)), None)
        if keyers:
            fork = known if isinstance(known, _Fork) else _Fork(keyers)
            fork.routes[fork.key(leaves)] = route
            route, inlined = fork, None
        # Comparing a tree costs no more than hashing it, and there is seldom a second one.
        self.table[key] = (
            _Known(tree, route, inlined or Ending.calling(route)),
            *[other for other in others[:15] if other.route is not known],
        )
        self.matcher = self._latest = None


@dataclasses.dataclass(slots=True)
class _Known:
    """The route of the calls that have one tree, and leaves of one type."""

    tree: Any
    route: Route
    ending: Ending
    wait: int = _CALLS_BEFORE_MATCHER
    """How many more calls it takes to get a matcher."""
    matcher: Matcher | None = None


class _Fork:
    """Chooses among the routes whose calls differ only in leaves that are not JAX arrays."""

    __slots__ = ("keyers", "routes")

    def __init__(self, keyers: Sequence[tuple[int, Callable[[object], object]]]) -> None:
        self.keyers = keyers
        self.routes: dict[object, Route] = {}

    def key(self, leaves: Sequence[object]) -> Any:
        return tuple([keyer(leaves[index]) for index, keyer in self.keyers])

    def __call__(self, leaves: Sequence[object], tree: object) -> object:
        try:
            route = self.routes[self.key(leaves)]
        except Exception:
            return MISS
        return route(leaves, tree)


def _sources(sizes: Mapping[object, int], given: int, call: Call) -> list[int] | None:
    """For each of the call's leaves, its position among the `given` ones. Defaults follow those."""
    ends = itertools.accumulate(sizes.values())
    spans = {
        source: range(end - sizes[source], end) for source, end in zip(sizes, ends, strict=True)
    }
    sources: list[int] = []
    for argument, span in zip(call.arguments, call.exact.structure.spans, strict=True):
        found = [index for source in argument.sources for index in spans[source]]
        if not argument.sources:
            found, given = list(range(given, given + len(span))), given + len(span)
        if len(found) != len(span):
            return None
        sources += found
    return sources


def _are_the_same(leaves: Sequence[object], sources: Sequence[int], call: Call) -> bool:
    """False if JAX takes apart a static argument, which the call has whole."""
    triples = zip(sources, call.leaves, call.exact.types, strict=True)
    whole = ((at, leaf) for at, leaf, kind in triples if isinstance(kind, LiteralType | ObjectType))
    return all(at >= len(leaves) or type(leaves[at]) is type(leaf) for at, leaf in whole)


def _is_leaf(value: object) -> bool:
    return isinstance(value, StateLeaf) or jax.tree_util.all_leaves([value])


def _is_fixed(default: object) -> bool:
    """Whether a default's type cannot change."""
    if isinstance(default, tuple):
        return all(map(_is_fixed, default))
    changeable = isinstance(default, np.ndarray) or hasattr(type(default), "__tracing_key__")
    return default is None or (_is_leaf(default) and not changeable)


def _arranger(sources: list[int], call: Call, given: int) -> Callable[[Any], object] | None:
    """What turns the given leaves into the call's, or None if they are the same."""
    converters = list((call.converters or {}).items())
    defaults = [leaf for leaf, source in zip(call.leaves, sources, strict=True) if source >= given]
    if not converters and not defaults:
        return None if sources == list(range(given)) else _picker(sources)
    pick = _picker(sources)

    def arrange(leaves: Sequence[jax.typing.ArrayLike]) -> list[object]:
        arranged = list(pick([*leaves, *defaults]))
        for index, convert in converters:
            arranged[index] = convert(arranged[index])
        return arranged

    return arrange


def _picker(positions: Sequence[int]) -> Callable[[Sequence[object]], Sequence[object]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _checking_statics(route: Route, same: Any) -> Route:
    return lambda leaves, tree: route(leaves, tree) if same(tree) else MISS


def _route(
    prepared: PreparedCall, hold: Callable[[], bool], history: Any, arrange: Any, notes_flax: bool
) -> tuple[Route, Ending | None]:
    """The route of this call, and the same as a matcher's ending if it is of the simplest kind."""
    traces, runner, plan = prepared.traces, prepared.runner, prepared.plan
    log, switch, version = traces.definition.log, traces.definition.switch, traces.version
    jitted, constants = plan.program.executable.jitted, plan.program.constants
    results, head = runner.trace.results, (*plan.prefix, *runner.captures)
    if not _MAKERS_OF_KEYS.isdisjoint(p.name for p in plan.program.fingerprint.primitives):
        hold = _and_same_prng(hold)
    if plan.padding is not None:
        hold = _and_may_pad(hold)
    pick = None if len(runner.inputs) == len(prepared.call.leaves) else _picker(runner.inputs)
    unflatten: Any = None
    is_carried = any(
        not isinstance(x, Argument) or is_wide(prepared.call.leaves[x.leaf])
        for x in results.carried.values()
    )
    if results.treedef is not None and results.count == len(results.leaves) and not is_carried:
        bare = results.structure.nodes == (None,)
        unflatten = operator.itemgetter(0) if bare else results.treedef.unflatten
    nodes = enumerate(prepared.call.exact.structure.nodes)
    flax_positions = [position for position, node in nodes if node and is_flax_variable(node.kind)]

    @enters_executable
    def direct_route(leaves: Sequence[Any], _: object) -> Any:
        if not (switch.on and hold() and traces.version == version):
            return MISS
        if arrange:
            leaves = arrange(leaves)
        arrays = pick(leaves) if pick else leaves
        outputs = jitted(*head, *arrays, *constants) if head or constants else jitted(*arrays)
        traces.hits += 1
        log.calls += 1
        history.calls += 1
        return (
            unflatten(outputs)
            if unflatten
            else results.build(Sources(outputs, leaves, sizes=plan.sizes))
        )

    @enters_executable
    def enter(arrays: list[object], done: list[Any]) -> None:
        # An interrupt cannot come between this call and the keeping of its outputs.
        done.extend(itertools.starmap(jitted, [(*arrays, *constants)]))

    def full_route(leaves: Sequence[Any], _: object) -> object:
        if not (switch.on and hold() and traces.version == version):
            return MISS
        flax = dict(zip(flax_positions, leaves[-1], strict=True)) if notes_flax else {}
        if arrange:
            leaves = arrange(leaves)
        result = runner.run(plan, enter, leaves, flax, True, True)
        if runner.donated_leaves:
            note_donation(runner.name, [leaves[index] for index in runner.donated_leaves])
        traces.hits += 1
        log.calls += 1
        history.calls += 1
        return result

    direct = runner.is_plain and plan.padding is None and not runner.donated_leaves
    if not direct:
        return full_route, None
    if arrange or pick or head or constants or not unflatten:
        return direct_route, None
    checks = {"switch": switch, "hold": hold, "traces": traces, "version": version}
    names = {"jitted": jitted, "log": log, "history": history, "unflatten": unflatten}
    return direct_route, Ending(_SIMPLEST_ROUTE, checks | names)


def _and_may_pad(hold: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: hold() and not is_debugging_numbers()


def _and_same_prng(hold: Callable[[], bool]) -> Callable[[], bool]:
    """JAX's cache does not notice this one setting."""
    current = functools.partial(getattr, jax.config, "jax_default_prng_impl")
    traced = current()
    return lambda: current() == traced and hold()
