"""Exports a pure program with its gradients, and turns those into a JAX function again.

An exported program is opaque to JAX's transformations. So pullbacks are exported beside it, and the
loaded function is a `custom_vjp` of them.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import export
from jax.custom_derivatives import SymbolicZero

from .._base.describe import cut
from .._base.jax_types import Aval
from .._jaxprs.interpreter import equations, function_of, with_type
from .._objects.keys import is_inexact
from .._state.python_floats import python_float
from .floats import Formula, carriers, with_python_floats
from .values import Unsavable

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_MOST_SEPARATE_GRADIENTS = 16
_MOST_INPUTS = 1 << 16  # `jax.export` numbers them in 16 bits.
_FILE_NAMES = "jax_hlo_source_file_canonicalization_regex"
_exporting = threading.Lock()

FlatFunction = Callable[..., Sequence[Any]]
Store = Callable[[bytearray], list[int]]
ReadProgram = Callable[[list[int]], export.Exported]


def export_program(
    run: FlatFunction, avals: Sequence[Aval], results: int, store: Store
) -> dict[str, object]:
    """Exports `run` and its pullbacks, and returns their entry in the manifest.

    Only the first `results` outputs have gradients. The others are state. `store` adds bytes to the
    file.
    """
    try:
        outputs, program = _stored(run, avals, store)
    except Exception as error:
        raise Unsavable(f"`jax.export` refuses its program: {_first_line(error)}") from error
    perturbed = [index for index, aval in enumerate(avals) if is_inexact(aval)]
    gradients = []
    for group in _groups(outputs[:results]) if perturbed else ():
        gradient: dict[str, Any] = {"outputs": group}
        pull_back = functools.partial(_pull_back, run, len(avals), perturbed, group)
        try:
            cotangents = [outputs[index] for index in group]
            gradient |= _stored(pull_back, [*avals, *cotangents], store)[1]
        except Exception as error:  # As for a `while` loop. The program itself is still of use.
            gradient["problem"] = _first_line(error)
        gradients.append(gradient)
    return program | {"gradients": gradients}


def _stored(run: FlatFunction, avals: Sequence[Any], store: Store) -> tuple[Any, dict[str, object]]:
    """Exports one program. Returns the types of its outputs, and its entry in the manifest."""
    if len(avals) > _MOST_INPUTS:
        raise ValueError(f"it has over {_MOST_INPUTS} inputs")
    specs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    run, specs, floats = with_python_floats(run, specs)
    exported = _export(run, specs)
    return exported.out_avals, {"code": store(exported.serialize()), "floats": floats}


def _groups(outputs: Sequence[Aval]) -> list[list[int]]:
    """Returns the groups of outputs that share a gradient program.

    A group is differentiated whole or not at all, since a cotangent of 0 for an unused output is a
    NaN after an infinite slope. Each program repeats the body, so each output has its own only if
    they are few. Otherwise the first scalars do, as the likely losses.
    """
    inexact = [index for index, aval in enumerate(outputs) if is_inexact(aval)]
    if len(inexact) <= _MOST_SEPARATE_GRADIENTS:
        return [[index] for index in inexact]
    alone = [index for index in inexact if not outputs[index].shape][: _MOST_SEPARATE_GRADIENTS - 1]
    return [*([index] for index in alone), [index for index in inexact if index not in alone]]


def _pull_back(
    run: FlatFunction, count: int, perturbed: list[int], group: list[int], *values: object
) -> tuple[jax.Array, ...]:
    """The pullback of the outputs in `group`. `values` are `count` inputs, then cotangents."""

    def grouped(*inputs: object) -> list[object]:
        outputs = run(*inputs)
        return [outputs[index] for index in group]

    function = function_of(perturbed, grouped, values[:count])
    _, pull_back = jax.vjp(function, *(values[index] for index in perturbed))
    return pull_back(list(values[count:]))


def _export(run: FlatFunction, specs: Sequence[jax.ShapeDtypeStruct]) -> export.Exported:
    """Exports `run` for every platform, or for fewer if JAX cannot lower it for all."""

    @jax.jit
    def saved(*inputs: jax.Array) -> tuple[jax.typing.ArrayLike, ...]:
        return tuple(run(*inputs))

    own = export.default_export_platform()
    # A TPU has no float64, which Python's floats are computed with.
    primitives = (equation.primitive for equation in equations(saved.trace(*specs).jaxpr))
    widest = [x for x in _PLATFORMS if x != "tpu"] if python_float in primitives else _PLATFORMS
    *wider, narrowest = dict.fromkeys(
        tuple(dict.fromkeys([*platforms, own])) for platforms in (widest, ("cpu",), ())
    )
    with _without_file_names():
        for platforms in wider:
            with contextlib.suppress(Exception):  # The last try raises whatever is at fault.
                return _on_one_device(export.export(saved, platforms=platforms)(*specs))
        return _on_one_device(export.export(saved, platforms=narrowest)(*specs))


def _on_one_device(exported: export.Exported) -> export.Exported:
    if exported.nr_devices != 1:
        raise ValueError(f"its body places values on a mesh of {exported.nr_devices} devices")
    return exported


@contextlib.contextmanager
def _without_file_names() -> Iterator[None]:
    """Keeps source paths out of exported programs, since a saved file is meant to be shared."""
    with _exporting:
        earlier = jax.config.values[_FILE_NAMES]
        jax.config.update(_FILE_NAMES, ".*")
        try:
            yield
        finally:
            jax.config.update(_FILE_NAMES, earlier)


def _first_line(error: Exception) -> str:
    return cut(str(error).strip().partition("\n")[0] or type(error).__name__, 300)


def import_program(
    name: str,
    program: Mapping[str, Any],
    weak_outputs: Sequence[bool],
    read: ReadProgram,
) -> tuple[FlatFunction, Sequence[int]]:
    """Returns a saved program, and the positions of the inputs that it uses.

    The program is a jitted function that `jax.grad` and `jax.vmap` can transform.
    """

    def pullback(gradient: Mapping[str, Any]) -> FlatFunction:
        if "code" not in gradient:
            return functools.partial(_no_gradient, name, gradient["problem"])
        why_missing = "a file holds only first derivatives"
        return _transformable(name, read(gradient["code"]), gradient["floats"], [], why_missing)

    gradients = [(gradient["outputs"], pullback(gradient)) for gradient in program["gradients"]]
    exported = read(program["code"])
    call = _transformable(name, exported, program["floats"], gradients, "it has no such gradient")

    def run(*inputs: object) -> list[Any]:
        # Older versions of JAX drop weak types from what they export.
        outputs = zip(call(*inputs), weak_outputs, strict=True)
        return [with_type(array, array.dtype, weak) for array, weak in outputs]

    run.__name__ = run.__qualname__ = name
    return jax.jit(run), exported.module_kept_var_idx


def _no_gradient(name: str, problem: str, *_: object) -> Any:
    raise TypeError(f"The loaded `{name}` cannot be differentiated here: {problem}")


def _transformable(
    name: str,
    exported: export.Exported,
    floats: Sequence[Formula],
    gradients: Sequence[tuple[list[int], FlatFunction]],
    why_missing: str,
) -> FlatFunction:
    """Wraps a saved program so that `grad` and `vmap` work on it.

    `gradients` pairs each group of outputs with its saved pullback. `why_missing` says why an
    output has none.
    """
    perturbed = [index for index, aval in enumerate(exported.in_avals) if is_inexact(aval)]

    def run(*inputs: Any) -> Any:
        return exported.call(*inputs, *carriers(floats, exported.in_avals, inputs))

    # JAX cannot batch an exported program, so `vmap` runs it once for each item.
    call = jax.custom_vjp(jax.custom_batching.sequential_vmap(run))

    def forward(*inputs: Any) -> Any:
        values = [given.value for given in inputs]
        return call(*values), values

    def backward(inputs: list[object], cotangents: Sequence[object]) -> tuple[Any, ...]:
        """Sums the saved pullbacks of the outputs that have a cotangent."""
        used = {
            i for i, c in enumerate(cotangents) if is_inexact(c) and type(c) is not SymbolicZero
        }
        if used.difference(*(group for group, _ in gradients)):
            _no_gradient(name, why_missing)
        for group, _ in gradients:
            if used.intersection(group) and not used.issuperset(group):
                _no_gradient(
                    name,
                    f"it has over {_MOST_SEPARATE_GRADIENTS} float outputs, so {len(group)} of "
                    f"them share one saved gradient, and only {len(used.intersection(group))} of "
                    "those are used. Save a Function that returns just what you differentiate.",
                )
        parts = [
            pull_back(*inputs, *(cotangents[index] for index in group))
            for group, pull_back in gradients
            if used.intersection(group)
        ]
        sums = [functools.reduce(jnp.add, terms) for terms in zip(*parts, strict=True)]
        return tuple(map(dict(zip(perturbed, sums, strict=False)).get, range(len(inputs))))

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call
