"""`tracefn.grad` and `tracefn.value_and_grad`: gradients with respect to Variables.

`jax.grad` differentiates with respect to arguments, and a Variable is not one. So the body is
traced to a pure jaxpr in which each Variable is an input, and JAX differentiates that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._base.describe import describe
from .._base.modes import modes
from .._base.pythons import signature_of
from .._guards.epoch import epoch_for
from .._guards.guards import Guards
from .._jaxprs.interpreter import evaluate
from .._objects.keys import any_tracer
from .._objects.source.tracebacks import ends_at_users_line
from .._objects.trees import Structure, flatten
from .._signatures.calls import describe_call
from .._state.captures import CallTime
from .._state.discharge import discharge
from .._state.frames import Creation, Frame, is_staged
from .._state.variable import Variable
from .._state.write_back import Updates
from .._tracing.effects import (
    Effect,
    apply_effects,
    checks_and_writes,
    under_transformation,
)
from .._tracing.outer_state import OuterState
from .._tracing.recipes import CallValues
from .._tracing.results import Results, split_result
from .._tracing.stored_values import StoredValues
from .._tracing.trace import stage


def value_and_grad(
    fn: Callable[..., object], wrt: object, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `tracefn.grad`, but the function that it returns gives `(value, gradients)`.

        w = tracefn.Variable(2.0)
        value, gradient = tracefn.value_and_grad(lambda x: (w * x) ** 2, wrt=w)(3.0)  # 36.0, 36.0

    With `has_aux`, `fn` returns `(value, aux)`, and the result is `((value, aux), gradients)`.
    """
    if not callable(fn):
        raise TypeError(f"A gradient needs a callable, not {describe(fn)}.")
    is_getter = _can_be_called_bare(wrt)  # A model with a `__call__(x)` is a container.
    if not is_getter:
        _variables_in(wrt)
    get_wrt: Any = wrt if is_getter else lambda: wrt

    @functools.wraps(fn, assigned=("__name__", "__doc__"), updated=())
    @ends_at_users_line
    def differentiated(*args: object, **kwargs: object) -> tuple[Any, Any]:
        return _differentiate(fn, args, kwargs, get_wrt, has_aux)

    return differentiated


def grad(fn: Callable[..., object], wrt: object, has_aux: bool = False) -> Callable[..., Any]:
    """Returns a function that runs `fn`, and gives the gradient of its result for each Variable.

        w = tracefn.Variable(2.0)
        b = tracefn.Variable(0.0)
        gradients = tracefn.grad(lambda x: (w * x + b) ** 2, wrt=[w, b])(3.0)  # [36.0, 12.0]

    A Variable that `fn` does not use gets zeros. Writes in `fn` happen once for each call. For
    gradients with respect to arguments, use `jax.grad`.

    Args:
        fn: A callable that returns a scalar.
        wrt: A float Variable, or a container of them. The gradients have its structure. For
            Variables that `fn` creates, pass a callable that returns them after `fn` has run.
        has_aux: If True, `fn` returns `(value, aux)`, and the result is `(gradients, aux)`.
    """
    both = value_and_grad(fn, wrt, has_aux)

    @functools.wraps(fn, assigned=("__name__", "__doc__"), updated=())
    def gradient(*args: Any, **kwargs: object) -> Any:
        __tracebackhide__ = True
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _can_be_called_bare(value: Any) -> bool:
    """Whether `value` is a callable that needs no arguments."""
    try:
        signature_of(value, follow_wrapped=False).bind()
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # Some built-in callables have no signature.
    return True


def _variables_in(wrt: Any) -> tuple[list[Variable], Structure]:
    """Flattens `wrt`. Raises unless each leaf is a Variable that can have a gradient."""
    variables, structure = flatten(wrt, "wrt", keeps_order=True)
    for index, variable in enumerate(variables):
        path = structure.leaf_path(index)
        if not isinstance(variable, Variable):
            raise TypeError(f"`{path}` is {describe(variable)}, not a Variable. Use `jax.grad`.")
        if not jnp.issubdtype(variable.dtype, jnp.inexact):
            raise TypeError(
                f"`{path}` is Variable `{variable.name}` of {variable.dtype}: no gradient."
            )
    return variables, structure


def _differentiate(
    fn: Callable[..., Any],
    args: Sequence[object],
    kwargs: dict[str, object],
    get_wrt: Callable[[], object],
    has_aux: bool,
) -> tuple[object, object]:
    """Returns the value of `fn` and its gradient with respect to the Variables in `get_wrt()`.

    The body is traced once to a jaxpr whose inputs include the Variables. JAX differentiates that
    jaxpr, and the body's checks and writes are applied afterwards.
    """
    from .._autograph import convert

    name = getattr(fn, "__name__", "fn")
    outer = modes.frame
    no_arguments = describe_call([]).signature
    frame = Frame(outer.name if outer else name, may_create=True)
    body = convert(fn) if outer is None or outer.autograph else fn
    aux_results: list[Results] = []

    dependencies = Guards(
        functools.partial(fn, *args, **kwargs), name, no_arguments, weak_self=False
    ).dependencies
    outer_state = OuterState(dependencies, frame)

    def run() -> list[Any]:
        """Runs the body under the trace. Returns the leaves of aux, the scalar, and any stores."""
        outer_state.substitute(())
        result = body(*args, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"With `has_aux`, `{name}` must return a pair, not {describe(result)}.")
        value, aux = result if has_aux else (result, None)
        if not isinstance(value, jax.Array | Variable | float) or jnp.shape(value) != ():
            raise TypeError(f"A gradient needs a scalar, but `{name}` returned {describe(value)}.")
        results, outputs = split_result(aux, name, no_arguments, None)
        aux_results.append(results)
        stored = StoredValues([*outputs, jnp.asarray(value)], {}, outer_state.reached)
        outer_state.find_stores(stored)
        results.note_originals(aux, stored, frame, outer_state.is_stateful)
        return stored.outputs

    # Inside a Function, its guards have already seen to JAX's caches.
    epoch = outer.epoch if outer else epoch_for(dependencies.helper_inputs)
    jaxpr, captures = stage(run, [], outer_state, frame, epoch)
    stores: list[Effect] = list(outer_state.stores)
    if outer is None and (is_staged() or any_tracer(captures)):
        stores = under_transformation(name, stores)
    pure = discharge(jaxpr, captures)
    uninitialized = {id(entry.variable) for entry in frame.pending}
    inputs = _capture_values(captures, uninitialized)
    variables, structure = _variables_in(get_wrt())
    positions = {id(capture): index for index, capture in enumerate(captures)}

    # The scalar is the output that follows the leaves of aux.
    def scalar(chosen: dict[int, object]) -> tuple[Any, list[Any]]:
        values = [chosen.get(index, value) for index, value in enumerate(inputs)]
        outputs = evaluate(pure.jaxpr, pure.consts, values)
        return outputs[aux_results[0].count], outputs

    chosen = {positions[id(v)]: inputs[positions[id(v)]] for v in variables if id(v) in positions}
    (value, outputs), found = jax.value_and_grad(scalar, has_aux=True)(chosen)

    # Variables that `fn` created get their initial values, and then its effects are applied.
    end = len(jaxpr.outvars)
    for entry, initial in zip(frame.pending, outputs[end - len(frame.pending) : end], strict=True):
        entry.variable._begin(jnp.asarray(initial), entry.device)
    if outer is not None:
        outer.note_creation(frame.created, max(frame.creation, Creation.UNDER_GRAD))
        outer.inner |= frame.inner
        assignments = outer.assignments | frame.assignments
    written = Updates(name, {index: captures[index] for index in pure.written}, pure.written)
    effects = checks_and_writes(pure.failures, written, waits=False) + stores
    sources = CallValues(outputs)
    aux = aux_results[0].build(sources, nested=outer is not None)
    apply = functools.partial(apply_effects, effects, sources, [])
    written.run_with_values([None] * len(captures), overwritten=None, is_cached=False, run=apply)
    if outer is not None:
        outer.assignments = assignments  # Writing back an initial value is not one.
    gradients = structure.build(
        found[positions[id(v)]] if id(v) in positions else jnp.zeros(v.shape, v.dtype)
        for v in variables
    )[0]
    return ((value, aux) if has_aux else value), gradients


def _capture_values(captures: Sequence[object], uninitialized: set[int]) -> list[jax.Array]:
    """The value of each capture. The Variables with an id in `uninitialized` get zeros."""
    evaluated: dict[Any, list[object]] = {}

    def value_of(capture: object) -> Any:
        if isinstance(capture, Variable):
            new = id(capture) in uninitialized
            return jnp.zeros(capture.shape, capture.dtype) if new else capture.read_value()
        return capture.read(evaluated) if isinstance(capture, CallTime) else capture

    return list(map(value_of, captures))
