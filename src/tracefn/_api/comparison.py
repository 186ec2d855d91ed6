"""`Function.compare`: runs one call with XLA on and off, and undoes what each run writes."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from .._base.exports import public
from .._base.modes import using
from .._compat.flax import flax_contents, flax_writer
from .._dispatch.prepared_calls import PreparedCall
from .._dispatch.trace_cache import TraceCache
from .._guards.body_writes import BodyWrites
from .._objects.storage.holders import holder_of
from .._objects.transfers import on_host
from .._objects.trees import flatten
from .._state.variable import Variable
from .._tracing.effects import ContainerWrite, ModuleWrite


@public
@dataclass(frozen=True)
class Comparison:
    """How a call differs with XLA on and off, from `Function.compare`.

    `differences` has the largest absolute difference in each output and each written Variable. The
    times are those of a second run, so they include no compile.
    """

    differences: Mapping[str, float]
    seconds_on: float
    seconds_off: float

    def __str__(self) -> str:
        width = max(map(len, self.differences), default=0)
        rows = [f"    {path:{width}}   {gap:.3g}" for path, gap in self.differences.items()]
        times = f"XLA on {1e3 * self.seconds_on:.3g} ms, off {1e3 * self.seconds_off:.3g} ms"
        return "\n".join([f"{times}. Largest differences:", *rows])


def compare(cache: TraceCache, args: tuple[object, ...], kwargs: dict[str, object]) -> Comparison:
    """Times one call with XLA on and off, and measures how far the results differ."""

    def second_run(compiled: bool) -> tuple[dict[str, jax.Array], float]:
        with using(jit_compile=compiled):
            _run_and_undo(cache, args, kwargs)  # This one pays for the compiles.
            return _run_and_undo(cache, args, kwargs)

    on, seconds_on = second_run(compiled=True)
    off, seconds_off = second_run(compiled=False)
    differences = {path: _largest_difference(on[path], off[path]) for path in on}
    return Comparison(differences, seconds_on, seconds_off)


def _run_and_undo(
    cache: TraceCache, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[dict[str, jax.Array], float]:
    """Runs the call once. Returns its outputs and written Variables by path, and the seconds."""
    call, traces = cache.traces_for(cache.definition.describe(args, kwargs))
    prepared = PreparedCall.of(traces, call)
    runner = prepared.runner
    for index in runner.donated_leaves:
        call.leaves[index] = jnp.copy(call.leaves[index])
    written = [runner.variable(index, call.leaves) for index in runner.pure.written]
    with _restoring_state(prepared, written):
        started = time.perf_counter()
        leaves, structure = flatten(prepared.run(), "result")
        values = {structure.leaf_path(index): leaf for index, leaf in enumerate(leaves)}
        for index, variable in enumerate(written):
            name = f"Variable {variable.name}"
            values[f"{name} ({index})" if name in values else name] = variable.read_value()
        arrays = {path: x for path, x in values.items() if isinstance(x, jax.Array)}
        return jax.block_until_ready(arrays), time.perf_counter() - started


@contextlib.contextmanager
def _restoring_state(prepared: PreparedCall, written: list[Variable]) -> Iterator[None]:
    """Undoes the call's writes to Variables, to its arguments, and to objects and globals."""
    call = prepared.call
    guards = prepared.traces.guards
    with contextlib.ExitStack() as undo:
        for variable in call.flax_variables.values():
            undo.callback(flax_writer(type(variable)), variable, flax_contents(variable))
        if guards:
            undo.callback(BodyWrites(guards.dependencies).undo)
        for store in prepared.runner.stores:
            if isinstance(store, ModuleWrite | ContainerWrite):
                holder = holder_of(call.containers[store.position])
                undo.callback(holder.restore, holder.read())
        for variable in written:
            undo.callback(variable._store, variable.read_value())
        yield


def _largest_difference(left: jax.Array, right: jax.Array) -> float:
    """The largest absolute difference between elements. Two NaNs count as equal."""
    if jnp.issubdtype(left.dtype, jax.dtypes.prng_key):
        left = jax.random.key_data(left)
        right = jax.random.key_data(right)
    if jnp.issubdtype(left.dtype, jnp.integer):  # A float cannot hold every 64-bit int.
        pair = np.atleast_1d(on_host(left), on_host(right))
        gaps = np.maximum(*pair).astype(np.uint64) - np.minimum(*pair).astype(np.uint64)
        return float(np.max(gaps, initial=0))
    a = on_host(left).astype(complex)
    b = on_host(right).astype(complex)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore"):
        return float(np.where(same, 0.0, np.abs(a - b)).max(initial=0.0))
