"""What a run cell can get at, starting from the notebook's names that it reads."""

import types
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jax

from .._api.concrete import ConcreteFunction
from .._api.function import Function
from .._objects.classify import is_users
from .._objects.containers import leaves_in
from .._objects.walk import GAVE_UP, global_names, reachable, referents
from .._objects.wide_numbers import would_wrap
from .._signatures.binding import Argument
from .._signatures.calls import describe_call
from .._state.variable import Variable

OPAQUE = (types.ModuleType, jax.Array, Variable, ConcreteFunction)


def functions_in(
    roots: Iterable[object], namespace: Mapping[str, object] | None = None
) -> Iterator[types.FunctionType | None]:
    """The Python functions that `roots` hold, however wrapped, and then None if it gave up.

    Given the notebook's `namespace`, it also follows the globals that those functions read.
    """

    def parts(value: object) -> Iterable[object]:
        if isinstance(value, types.FunctionType):
            names = global_names(value.__code__) if value.__globals__ is namespace else ()
            return [*referents(value), vars(value), *map(value.__globals__.get, names)]
        if isinstance(value, Function):
            return [value.python_function]
        if isinstance(value, type):
            return [*vars(value).values(), *value.__bases__] if is_users(value) else ()
        return () if isinstance(value, OPAQUE) or is_globals(value) else referents(value)

    for value in reachable(roots, parts):
        if value is GAVE_UP:
            yield None
        elif isinstance(value, types.FunctionType):
            yield value


def is_globals(value: object) -> bool:
    return type(value) is dict and "__builtins__" in value


def read_by_helpers(names: Iterable[str], namespace: Mapping[str, object]) -> set[str] | None:
    """The globals that the notebook's functions behind `names` read, or None if it cannot tell."""
    found: set[str] = set()
    for function in functions_in(map(namespace.get, names), namespace):
        if function is None:
            return None
        if function.__globals__ is namespace:
            found.update(global_names(function.__code__))
    return found


def holds_arrays(value: object) -> bool:
    """Whether any part of it would be traced, were it an argument."""
    return any(True for _ in describe_call([Argument("", value, ())]).exact.arrays())


def wide_ints_computed_with(function: Function, arguments: Sequence[object]) -> str | None:
    """After a call: the path of such ints, if its program does more than carry them along."""
    if not any(map(would_wrap, leaves_in(arguments))):
        return None
    call = function._definition.describe(tuple(arguments), {})
    served = (traces for traces in function._cache if traces.signature.accepts(call.exact))
    for trace in (runner.trace for traces in served for runner in traces.runners):
        used = {id(atom) for equation in trace.jaxpr.eqns for atom in equation.invars}
        variables = trace.jaxpr.invars[len(trace.captures) :]
        for index, variable in zip(trace.inputs, variables, strict=True):
            if id(variable) in used and would_wrap(call.leaves[index]):
                return call.exact.structure.leaf_path(index)
    return None
