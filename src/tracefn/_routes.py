"""The warm call: flatten, one dict look-up, guards, and into the executable.

A route is learnt from a call that took the full path. Whatever a route cannot vouch for (a failed
guard, a compile, another JAX setting) sends the call back there.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ._config import config
from ._donation import note_donation
from ._execution import Execution
from .runtime._compiles import enters_executable
from .signatures._keys import NUMBER_TYPES, is_literal, strict_key
from .signatures._nodes import StateLeaf
from .signatures._types import ArrayType, object_key

MISS: Any = object()
Route = Callable[[list[Any], Any], Any]
"""Takes JAX's leaves and tree of a call. Gives the result, or `MISS`."""

_flatten = jax.tree_util.default_registry.flatten


def _flatten_to_variables(tree: Any) -> Any:
    return _flatten(tree, lambda value: isinstance(value, StateLeaf))


class Router:
    """The routes of one Function or ConcreteFunction."""

    __slots__ = ("_size", "array_type", "flatten", "table")

    def __init__(self) -> None:
        self.table: dict[Any, Route] = {}
        self.flatten: Callable[[Any], Any] = _flatten
        self.array_type: type | None = None
        """JAX's concrete array class, which has no public name."""
        self._size = 0

    def clear(self) -> None:
        self.table.clear()
        self._size = 0

    def learn(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        execution: Execution,
        hold: Callable[[], bool],
        history: Any,
    ) -> None:
        """Adds a route for calls like this one, if they need nothing from the full path."""
        call = execution.call
        if not execution.uses_executable or call.converters is None:
            return
        if not call.exact.structure.is_native or execution.runner.trace.write_backs:
            return
        if self.flatten is _flatten and any(isinstance(x, StateLeaf) for x in call.leaves):
            self.clear()
            self.flatten = _flatten_to_variables
        leaves, treedef = self.flatten([args, kwargs] if kwargs else args)
        sources = _sources(self.flatten, args, kwargs, execution)
        if sources is None:
            return
        self.array_type = self.array_type or type(jax.device_put(np.float32(0)))
        route = _route(execution, hold, history, _arranger(sources, call, len(leaves)))
        if same_statics := _static_check(treedef):
            route = _checking_statics(route, same_statics)
        if self._size > 16 * config.max_cached_traces:
            self.clear()
        self._size += 1
        key = (treedef, *[x.aval if type(x) is self.array_type else type(x) for x in leaves])
        types = dict(zip(sources, call.exact.types, strict=True))
        keyers = [
            (index, keyer)
            for index, leaf in enumerate(leaves)
            if type(leaf) is not self.array_type and (keyer := _keyer(leaf, types[index]))
        ]
        if not keyers:
            self.table[key] = route
            return
        fork = self.table.get(key)
        if not isinstance(fork, _Fork):
            fork = self.table[key] = _Fork(keyers)
        fork.routes[fork.key(leaves)] = route


class _Fork:
    """Chooses among the routes whose calls differ only in leaves that are not JAX arrays."""

    __slots__ = ("keyers", "routes")

    def __init__(self, keyers: Sequence[tuple[int, Callable[[Any], Any]]]) -> None:
        self.keyers = keyers
        self.routes: dict[Any, Route] = {}

    def key(self, leaves: Sequence[Any]) -> Any:
        return tuple([keyer(leaves[index]) for index, keyer in self.keyers])

    def __call__(self, leaves: list[Any], treedef: Any) -> Any:
        try:
            route = self.routes[tuple([keyer(leaves[index]) for index, keyer in self.keyers])]
        except Exception:
            return MISS
        return route(leaves, treedef)


_shape_and_dtype = operator.attrgetter("shape", "dtype")


def _keyer(leaf: Any, leaf_type: Any) -> Callable[[Any], Any] | None:
    """What tells this leaf from others of its class, or None if nothing does."""
    kind = type(leaf)
    if isinstance(leaf_type, ArrayType):
        if kind in NUMBER_TYPES or isinstance(leaf, np.generic):
            return None
        return operator.attrgetter("aval") if hasattr(leaf, "aval") else _shape_and_dtype
    if kind in (int, bool, str):
        return kind  # type: ignore[no-any-return]
    if kind is float:
        return float.hex
    if isinstance(leaf, StateLeaf):
        return weakref.ref
    if is_literal(leaf):
        return strict_key
    # Guards watch one object, so an equal one has to be surveyed on the full path.
    return lambda value: (object_key(value), id(getattr(value, "__self__", value)))


def _sources(
    flatten: Any, args: Sequence[Any], kwargs: Mapping[str, Any], execution: Execution
) -> list[int] | None:
    """For each of the call's leaves, its position among JAX's. Defaults come after those."""
    spans, total = {}, 0
    for source, value in [*enumerate(args), *sorted(kwargs.items())]:
        size = len(flatten(value)[0])
        spans[source], total = range(total, total + size), total + size
    call = execution.call
    sources: list[int] = []
    for argument, span in zip(call.arguments, call.exact.structure.spans, strict=True):
        found = [index for source in argument.sources for index in spans[source]]
        if not argument.sources:
            if not _is_immutable(argument.value):
                return None
            found, total = list(range(total, total + len(span))), total + len(span)
        if len(found) != len(span):
            return None
        sources += found
    return sources


def _is_immutable(default: Any) -> bool:
    if isinstance(default, tuple):
        return all(map(_is_immutable, default))
    return jax.tree_util.treedef_is_leaf(jax.tree.structure(default)) and not (
        isinstance(default, list | dict | np.ndarray)
    )


def _arranger(sources: list[int], call: Any, given: int) -> Callable[[list[Any]], Any] | None:
    """What turns JAX's leaves into the call's, or None if they are the same."""
    converters = list(call.converters.items())
    defaults = [leaf for leaf, source in zip(call.leaves, sources, strict=True) if source >= given]
    if not converters and not defaults and sources == list(range(given)):
        return None

    def arrange(leaves: list[Any]) -> list[Any]:
        leaves += defaults
        arranged = [leaves[source] for source in sources]
        for index, convert in converters:
            arranged[index] = convert(arranged[index])
        return arranged

    return arrange


def _static_data(treedef: Any) -> list[Any]:
    found: list[Any] = []
    treedef.walk(lambda _, data: found.append(data), id, [None] * treedef.num_leaves)
    return found


def _static_check(treedef: Any) -> Callable[[Any], bool] | None:
    """JAX compares static data with `==`, which takes 1 for 1.0 and misses a change in place.

    None if that is good enough for this tree.
    """
    data = _static_data(treedef)
    parts, layout = _flatten(data)
    if any(type(part).__hash__ is None or hasattr(part, "__dataclass_fields__") for part in parts):
        key = strict_key(data)
        return lambda other: strict_key(_static_data(other)) == key
    loose = any(isinstance(part, int | float | complex | np.generic | frozenset) for part in parts)
    if not loose and not any(_has_mutable_part(item) for item in data if type(item) is not list):
        return None
    key = strict_key(data)

    def same(other: Any) -> bool:
        data = _static_data(other)
        found, found_layout = _flatten(data)
        if found_layout == layout and all(map(operator.is_, found, parts)):
            return True
        return strict_key(data) == key

    return same


def _has_mutable_part(data: Any) -> bool:
    try:
        hash(data)
    except TypeError:
        return True
    return False


def _checking_statics(route: Route, same: Any) -> Route:
    return lambda leaves, treedef: route(leaves, treedef) if same(treedef) else MISS


def _route(execution: Execution, hold: Callable[[], bool], history: Any, arrange: Any) -> Route:
    entry, runner, plan = execution.entry, execution.runner, execution.plan
    ledger, switch, version = entry.definition.ledger, entry.definition.switch, entry.version
    jitted, constants = plan.program.executable.jitted, plan.program.constants
    results = runner.trace.results
    if any(primitive.name == "random_seed" for primitive in plan.program.fingerprint.primitives):
        hold = _and_same_prng(hold)
    direct = runner.is_plain and plan.padding is None and not runner.donated_leaves
    head = (*plan.prefix, *runner.captures)
    inputs = None if len(runner.inputs) == len(execution.call.leaves) else runner.inputs
    unflatten = (
        results.treedef and results.count == len(results.leaves) and results.treedef.unflatten
    )

    @enters_executable
    def direct_route(leaves: list[Any], _: Any) -> Any:
        if not (switch.on and hold() and entry.version == version):
            return MISS
        if arrange:
            leaves = arrange(leaves)
        arrays = leaves if inputs is None else [leaves[index] for index in inputs]
        outputs = jitted(*head, *arrays, *constants) if head or constants else jitted(*arrays)
        entry.hits += 1
        ledger.calls += 1
        history.calls += 1
        return unflatten(outputs) if unflatten else results.build(outputs, leaves, plan.sizes)

    @enters_executable
    def enter(arrays: list[Any], done: list[Any]) -> None:
        # An interrupt cannot come between this call and the keeping of its outputs.
        done.extend(itertools.starmap(jitted, [(*arrays, *constants)]))

    def full_route(leaves: list[Any], _: Any) -> Any:
        if not (switch.on and hold() and entry.version == version):
            return MISS
        if arrange:
            leaves = arrange(leaves)
        result = runner.run(plan, enter, leaves, {}, True, True)
        if runner.donated_leaves:
            note_donation(runner.name, [leaves[index] for index in runner.donated_leaves])
        entry.hits += 1
        ledger.calls += 1
        history.calls += 1
        return result

    return direct_route if direct else full_route


def _and_same_prng(hold: Callable[[], bool]) -> Callable[[], bool]:
    """JAX's cache does not notice this one setting."""
    current = functools.partial(getattr, jax.config, "jax_default_prng_impl")
    traced = current()
    return lambda: current() == traced and hold()
