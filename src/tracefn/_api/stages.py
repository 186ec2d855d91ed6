"""A Function as a jitted callable of JAX's, for its stage objects."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax

from .._base.modes import using
from .._base.options import EVERYTHING, parameter_of
from .._dispatch.definition import Definition
from .._execution.handover import shardings_by_parameter
from .._objects.keys import NUMBER_TYPES, is_array


def as_jitted(
    call: Callable[..., object],
    definition: Definition,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Any:
    """A new `jax.jit` of `call`, whose program is the Function's own for these arguments."""

    def inlined(*args: object, **kwargs: object) -> object:
        with using(inlined=definition):
            return call(*args, **kwargs)

    functools.update_wrapper(inlined, definition.body(), updated=())
    inlined.__name__, options = definition.name, definition.options
    settings: dict[str, Any] = {
        name: value
        for name in ("in_shardings", "out_shardings")
        if (value := getattr(options, name)) is not None
    }
    if options.jit is not None:
        return jax.jit(inlined, **options.jit.arguments(), **settings)
    # To `tracefn.function`, an argument without arrays is what a static one is to JAX.
    traced = {*map(parameter_of, options.dynamic), *definition.fixed}
    arguments = [a for a in definition.binder.bind(args, kwargs, partial=True) if a.sources]
    given = dict([*enumerate(args), *kwargs.items()])
    static = [
        source
        for argument in arguments
        for source in argument.sources
        if _is_python_value(given[source], bool(traced & {argument.name, EVERYTHING}))
    ]
    if "in_shardings" in settings:
        by_name = shardings_by_parameter(options.in_shardings, [a.name for a in arguments])
        pairs = zip(arguments, by_name, strict=False)
        settings["in_shardings"] = tuple(s for a, s in pairs if a.sources[0] not in static)
    return jax.jit(
        inlined,
        static_argnums=[source for source in static if isinstance(source, int)],
        static_argnames=[source for source in static if isinstance(source, str)],
        donate_argnames=options.donate_argnames or None,
        **settings,
    )


def _is_python_value(value: object, numbers_are_traced: bool) -> bool:
    def is_traced(leaf: object) -> bool:
        is_number = numbers_are_traced and type(leaf) in NUMBER_TYPES
        return is_number or is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)

    leaves = jax.tree.leaves(value)
    return bool(leaves) and isinstance(value, Hashable) and not any(map(is_traced, leaves))
