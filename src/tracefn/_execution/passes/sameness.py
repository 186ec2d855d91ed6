"""Compares two traces of one signature.

The tracing loop sometimes runs a body twice, as after a first run that created Variables. It asks
here whether the two traces would serve every call alike.
"""

import dataclasses
from collections.abc import Hashable

import jax

from ..._base.jax_types import Equation
from ..._compat.jax.programs import stack_of
from ..._guards.inputs import LiftedArray
from ..._jaxprs.liveness import equations_behind
from ..._objects.keys import is_literal, strict_key
from ..._objects.transfers import on_host
from ..._state.captures import CallTime, Passed
from ..._state.frames import Creation
from ..._state.variable import Variable
from ..._tracing.effects import FlaxWrites, ModuleWrite, Store
from ..._tracing.recipes import BuiltValue, FixedValue, LiftedPart, Recipe
from ..._tracing.results import Results
from ..._tracing.trace import Trace, in_order_of_use
from .fingerprint import Fingerprint


def are_alike(first: Trace, second: Trace) -> bool:
    """Whether two traces have the same program, captures, stores and form of result."""
    if _trace_key(first) != _trace_key(second) or len(first.captures) != len(second.captures):
        return False
    return all(map(_is_same_capture, first.captures, second.captures))


def did_more_than_create(first: Trace, second: Trace) -> bool:
    """Whether a trace that created Variables does something else too, which the next does not."""
    if first.frame.creation is Creation.IN_THE_BODY:
        return not are_alike(_without_creation(first), _without_creation(second))
    # Otherwise the initial values are tangled with the rest of the program.
    stores = [{x.place.id for x in t.effects if isinstance(x, Store)} for t in (first, second)]
    return not (first.frame.assignments <= second.frame.assignments and stores[0] <= stores[1])


def _without_creation(trace: Trace) -> Trace:
    """Prunes from a trace the initial values of its Variables, and all other dead code."""
    jaxpr = trace.jaxpr
    outputs = jaxpr.outvars[: len(jaxpr.outvars) - len(trace.frame.pending)]
    initial = set(map(id, equations_behind(jaxpr, jaxpr.outvars[len(outputs) :])))

    def acts(equation: Equation) -> bool:
        is_passive = id(equation) in initial or equation.primitive.name == "get"
        return bool(equation.effects) and not is_passive and not _starts_a_variable(equation)

    pruned = jaxpr.replace(eqns=equations_behind(jaxpr, outputs, acts), outvars=outputs)
    pruned, captures = in_order_of_use(pruned, trace.captures)
    return dataclasses.replace(trace, jaxpr=pruned, captures=captures)


def _starts_a_variable(equation: Equation) -> bool:
    return any(code is Variable._begin.__code__ for code, _ in stack_of(equation))


def _trace_key(trace: Trace) -> tuple[object, ...]:
    """Returns a key for a trace's program, result and stores, but not for its captures."""
    program = Fingerprint(trace.jaxpr)
    effects = [
        _effect_key(x) for x in trace.effects if isinstance(x, Store | FlaxWrites | ModuleWrite)
    ]
    return (
        program.shape,
        program.fixed,
        program.scalars,
        _results_key(trace.results),
        [*filter(None, effects)],
    )


def _effect_key(effect: Store | FlaxWrites | ModuleWrite) -> object:
    if isinstance(effect, Store):
        return None if effect.is_once else (effect.place.id, _recipe_key(effect.value))
    if isinstance(effect, FlaxWrites):
        return effect.positions, list(map(_recipe_key, effect.contents))
    return effect.position, effect.name, _recipe_key(effect.value)


def _recipe_key(recipe: Recipe) -> object:
    if isinstance(recipe, BuiltValue):
        return recipe.kind, list(map(_recipe_key, recipe.children))
    if isinstance(recipe, FixedValue):
        return _value_key(recipe.value)
    return (
        (recipe.source.place.id, recipe.position) if isinstance(recipe, LiftedPart) else str(recipe)
    )


def _results_key(results: Results) -> Hashable:
    leaves = [(leaf.output, leaf.argument, _value_key(leaf.value)) for leaf in results.leaves]
    return results.structure.key, *leaves


def _value_key(value: object) -> object:
    return strict_key(value) if is_literal(value) else id(value)


def _is_same_capture(first: object, second: object) -> bool:
    """Whether two captures are the same input, or are constant arrays with equal bytes."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, LiftedArray | Passed | CallTime):
        return getattr(first, "path", first[-1]) == getattr(second, "path", second[-1])  # type: ignore[index]
    if isinstance(first, Variable | jax.Ref | jax.core.Tracer) or not isinstance(first, jax.Array):
        return False
    is_key = jax.numpy.issubdtype(first.dtype, jax.dtypes.extended)
    return not is_key and on_host(first).tobytes() == on_host(second).tobytes()
