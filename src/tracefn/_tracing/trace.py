"""Runs a body once on tracers, and keeps its jaxpr, the form of its result and its effects.

`trace_body` builds the arguments from the signature, puts tracers in the lifted places, and calls
the body under `jax.make_jaxpr`. It then splits the result, and turns the body's changes into
effects.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.export
import numpy as np
from jax.extend.core import Literal

from .._base.jax_types import AnyJaxpr, Aval
from .._base.modes import jax_cache_context, modes, using
from .._compat.jax.versions import get_opaque_trace_state, with_consts_as_inputs
from .._objects.keys import is_token
from .._objects.trees import leaves_under
from .._shapes.symbolic import Range, SymbolicSizes
from .._signatures.binding import as_args_and_kwargs
from .._signatures.leaf_types import (
    ArrayType,
    LeafType,
    LiteralType,
    ObjectType,
    OuterSize,
    VariableType,
)
from .._signatures.signature import Signature
from .._state.captures import CallTime, CallTimeValue, Passed
from .._state.frames import Frame, open_frames, owner_of
from .._state.numpy_edits import watch_edits
from .._state.variable import Variable
from .argument_changes import ArgumentSnapshot
from .effects import ContainerWrite, Effect, FlaxWrites
from .errors import explain_error
from .outer_state import OuterState
from .recipes import PassedLeaf, Recipe
from .results import Results, split_result
from .stored_values import StoredValues


@dataclass
class Trace:
    """A jaxpr whose inputs are `captures`, and then the signature's arrays.

    Its outputs are those of `results` first, and of `frame.pending` last.
    """

    signature: Signature
    jaxpr: Any
    captures: list[Any]
    """An array, a Variable, a `Passed`, a `CallTime` or a `LiftedArray` for each first input."""
    results: Results
    frame: Frame
    effects: list[Effect] = field(default_factory=list)
    """The trace's stores, and its changes to the Flax objects that it is passed."""
    sizes: Any = None
    """The `SymbolicSizes` of a general trace."""

    @property
    def inputs(self) -> list[int]:
        return [index for index, _ in self.signature.arrays()]

    @property
    def flax_written(self) -> list[int]:
        """The positions of the Flax variables that it updates."""
        return [at for x in self.effects if isinstance(x, FlaxWrites) for at in x.positions]

    @property
    def container_writes(self) -> list[ContainerWrite]:
        return [effect for effect in self.effects if isinstance(effect, ContainerWrite)]

    @property
    def ranges(self) -> Mapping[str, Range]:
        return self.sizes.ranges if self.sizes else {}


def trace_body(
    body: Callable[..., Any],
    signature: Signature,
    frame: Frame,
    epoch: int,
    ranges: Mapping[str, Range] | None,
    outer: OuterState,
    sizes: SymbolicSizes | None = None,
) -> Trace:
    """Traces `body` for `signature`, each of whose symbolic dimensions must have a name.

    With the `sizes` of an earlier trace, the two can be compared.
    """
    structure = signature.structure
    names = [s for _, leaf in signature.arrays() for s in leaf.shape or () if isinstance(s, str)]
    if names and sizes is None:
        sizes = SymbolicSizes(list(dict.fromkeys(names)), ranges)
    substitutes: dict[int, tuple[int, Variable]] = {}
    leaves = [_static_leaf(signature, index, substitutes) for index in range(len(signature.types))]
    inputs = [index for index, _ in signature.arrays()]
    found: dict[str, Any] = {"results": Results(structure, ())}

    def run(*arrays: Any) -> list[Any]:
        """Calls the body on tracers, and records its results and its effects on outside objects."""
        outer.substitute(arrays[: len(outer.captures)])
        filled = dict(enumerate(leaves)) | dict(
            zip(inputs, arrays[len(outer.captures) :], strict=True)
        )
        frame.dynamic_numbers = {
            id(filled[index]): structure.leaf_path(index)
            for index in leaves_under(structure, frame.dynamic)
            if getattr(signature.types[index], "weak", False) and not filled[index].shape
        }
        for index in inputs if frame.counts else ():
            frame.note_count(structure.leaf_path(index), filled[index])
        for index in inputs if outer.may_edit_arguments else ():
            on_edit = functools.partial(frame.edited_arguments.add, index)
            watch_edits(filled[index], on_edit, frame.watched_arguments)
        values = structure.build(filled.values())
        arguments = ArgumentSnapshot(frame.name, structure, values)
        args, kwargs = as_args_and_kwargs(structure, values)
        result = body(*args, **kwargs)
        results, outputs = split_result(result, frame.name, signature, sizes, frame.is_jit)
        known = (
            _passed(signature, filled, frame) | arguments.substitutes() | dict(outer.substitutes())
        )
        stored = StoredValues(outputs, known, outer.reached)
        effects = arguments.effects(result, stored, frame.on_lost_change)
        outer.find_stores(stored)
        results.note_originals(result, stored, frame, outer.is_stateful)
        found.update(results=results, effects=[*effects, *outer.stores])
        return outputs

    aval_of = functools.cache(lambda leaf: _aval(leaf, sizes))
    avals = [*outer.avals(), *(aval_of(leaf) for _, leaf in signature.arrays())]
    paths = itertools.chain((c.path for c in outer.captures), map(structure.leaf_path, inputs))
    watching = sizes.watch() if sizes else contextlib.nullcontext()
    with watching:
        jaxpr, captures = stage(run, avals, outer, frame, epoch, paths)
    outer.require_exact_numpy(jaxpr, len(captures))
    passed = {id(variable): Passed(index) for index, variable in substitutes.values()}
    captures = [passed.get(id(capture), capture) for capture in captures] + outer.captures
    if outer.captures and not jaxpr.effects:
        jaxpr, captures = in_order_of_use(jaxpr, captures)
    return Trace(signature, jaxpr, captures, frame=frame, sizes=sizes, **found)


def _passed(signature: Signature, leaves: Mapping[int, object], frame: Frame) -> dict[int, Recipe]:
    """By id, the body's values that stand for a leaf of the call which outlives it."""

    def outlives(leaf: LeafType) -> bool:
        if not isinstance(leaf, ArrayType):
            return not isinstance(leaf, LiteralType)
        return not (frame.donates or (leaf.weak and not leaf.shape))  # The latter was a number.

    return {
        id(leaves[i]): PassedLeaf(i) for i, leaf in enumerate(signature.types) if outlives(leaf)
    }


def in_order_of_use(jaxpr: AnyJaxpr, captures: list[Any]) -> tuple[AnyJaxpr, list[Any]]:
    """Orders the captures by first use, as JAX does, so that lifting one keeps the program."""
    by_variable = dict(zip(jaxpr.invars, captures, strict=False))
    atoms = itertools.chain(*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars)
    used = list(dict.fromkeys(x for x in atoms if not isinstance(x, Literal) and x in by_variable))
    ordered = jaxpr.replace(invars=[*used, *jaxpr.invars[len(captures) :]])
    return ordered, [by_variable[variable] for variable in used]


def stage(
    run: Callable[..., list[object]],
    avals: Sequence[Aval | jax.ShapeDtypeStruct],
    outer: OuterState,
    frame: Frame,
    epoch: int,
    paths: Any = (),
) -> tuple[AnyJaxpr, list[Any]]:
    """The jaxpr of `run` inside `frame`, with what it captured as its first inputs."""
    # JAX keeps the function that it traced in caches and cycles. It must not keep the body too.
    references: list[Any] = [run, outer, frame]
    raised: list[BaseException] = []

    def staged(tracefn_inputs: list[object]) -> list[jax.Array]:
        run, outer, frame = references
        frame.state = get_opaque_trace_state()
        try:
            outputs = run(*tracefn_inputs)
        except BaseException as error:
            # JAX never frees the constants of an unfinished trace. While it holds its copy of a
            # NumPy array, `jnp.asarray` gives that copy, however the array has been edited since.
            raised.append(error)
            return []
        finally:
            outer.restore()
        return outputs + [pending.value for pending in frame.pending]

    try:
        with _entered(frame, epoch):
            closed = jax.make_jaxpr(staged)(list(avals))
        if raised:
            raise raised.pop()
    except BaseException as error:
        if isinstance(error, Exception):
            explain_error(error, frame.name, list(paths))
        if frame.created:
            outer.undo_creation()
        raise
    finally:
        references.clear()
        outer.restore()  # An interrupt may have cut the first one short.
    outer.refuse_edited_captures(closed.consts)
    captures = [_capture(const) for const in closed.consts]
    frame.pending = [pending._replace(value=None) for pending in frame.pending]
    frame.sources.clear()
    frame.substitutes.clear()
    frame.keyed_captures.clear()
    return with_consts_as_inputs(closed), captures


@contextlib.contextmanager
def _entered(frame: Frame, epoch: int) -> Iterator[None]:
    frame.epoch = epoch
    try:
        open_frames.add(frame)
        with using(frame=frame), jax_cache_context(epoch):
            yield
    finally:
        open_frames.discard(frame)
        frame.watched_arguments.clear()
        frame.key_ranks.clear()
        frame.parent = frame.state = frame.on_lost_change = None
        callbacks = frame.exit_callbacks
        frame.exit_callbacks = []
        if modes.trial is None:
            for callback in callbacks:
                callback()


def _aval(leaf: ArrayType, sizes: Any) -> Any:
    def size(dimension: Any) -> Any:
        if isinstance(dimension, OuterSize):
            return jax.export.symbolic_shape(dimension.text, scope=dimension.scope.get())[0]
        return sizes.dims[dimension] if isinstance(dimension, str) else dimension

    if leaf.on_mesh is not None:
        return leaf.on_mesh
    shape = tuple(map(size, leaf.shape or ()))
    return jax.typeof(jax.ShapeDtypeStruct(shape, leaf.dtype, weak_type=leaf.weak))


def _static_leaf(signature: Signature, index: int, substitutes: dict[int, Any]) -> Any:
    leaf = signature.types[index]
    if isinstance(leaf, LiteralType):
        return leaf.value
    if isinstance(leaf, ObjectType):
        return leaf.get()
    if isinstance(leaf, VariableType):
        if leaf.pinned is not None:
            return leaf.pinned.get()
        if leaf.alias not in substitutes:
            name = signature.structure.leaf_path(index)
            variable = Variable._blank(name, *leaf.array[:2], trainable=leaf.trainable)
            substitutes[leaf.alias] = index, variable
        return substitutes[leaf.alias][1]
    return None


def _capture(const: object) -> object:
    """Converts a jaxpr constant to a capture: what it stands for, or else a JAX array."""
    owner = owner_of(const)
    if isinstance(owner, CallTimeValue):
        return CallTime(owner, [part.handle is const for part in owner.parts].index(True))
    if owner is not None:
        return owner
    is_jaxs = isinstance(const, jax.Array | jax.Ref | jax.core.Tracer | jax.ShapeDtypeStruct)
    if is_jaxs or is_token(const):
        return const
    with jax.core.eval_context():  # A copy, since JAX would share the NumPy array's memory.
        array = np.array(const)
        weak = array.shape == () and jax.typeof(const).weak_type
        return jax.device_put(array.item() if weak else array)
