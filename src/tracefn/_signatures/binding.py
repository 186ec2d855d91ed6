"""Matches a call's arguments to the body's parameters.

`f(1, b=2)` and `f(a=1, b=2)` give the same names and values in the same order, so they share a
trace. `inspect.Signature.bind` does nearly this, but does not say where each value came from, which
a fast path needs in order to read the next call.
"""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from .._base.describe import count, suggest
from .._base.pythons import signature_of
from .._objects.trees import Structure

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)
_PASSING: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.KEYWORD_ONLY: "="}
MISSING: object = Parameter.empty


class Argument(NamedTuple):
    """One parameter's value. Each extra keyword is an argument of its own."""

    name: str
    value: Any
    sources: tuple[int | str, ...]
    """The positions or the keyword that it came from. Empty for a default."""
    passing: str = ""
    """How the body receives it: `""` by position, `"="` by keyword, `"*"` unpacked."""
    rank: int | None = None
    """For an extra keyword, its place among the call's keywords."""


def layers(fn: object) -> list[Any]:
    """Lists a callable and each one that it wraps, from the outside in."""
    found: list[Any] = []
    while fn is not None and len(found) < 50:
        found.append(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(fn, types.MethodType):
            fn = fn.__func__
        elif isinstance(fn, types.FunctionType) or _has_wrapped(fn):
            fn = getattr(fn, "__wrapped__", None)
        else:
            call = inspect.getattr_static(type(fn), "__call__", None)
            fn = call if isinstance(call, types.FunctionType) else None
    return found


def _has_wrapped(fn: object) -> bool:
    """Whether `fn` stores a `__wrapped__`. The user's own `__getattr__` is not asked."""
    return inspect.getattr_static(fn, "__wrapped__", None) is not None


def _borrows_signature(fn: object) -> bool:
    """Whether `fn` shows the parameters of what it wraps as its own, as a jitted function does."""
    called = next(x for x in layers(fn) if not isinstance(x, functools.partial | types.MethodType))
    has_signature = inspect.getattr_static(called, "__signature__", None) is not None
    return has_signature and _has_wrapped(called)


def _parameters_of(fn: Callable[..., object]) -> tuple[inspect.Signature, bool]:
    """The parameters of `fn`, and whether they are really those of something that it wraps."""
    own = None
    with contextlib.suppress(TypeError, ValueError):
        own = signature_of(fn, follow_wrapped=False)
        if any(parameter.kind not in _VARIADIC for parameter in own.parameters.values()):
            return own, False
    try:
        wrapped = signature_of(fn)
    except (TypeError, ValueError):
        return _ANYTHING, False
    return wrapped, own is None or list(own.parameters) != list(wrapped.parameters)


class Binder:
    """Binds calls to the parameters of one callable.

    The callable `is_opaque` if it is a wrapper that takes `*args, **kwargs`. That may add, drop or
    inspect arguments, so it gets each call exactly as it was spelled, and no defaults. The
    parameters of the wrapped function only supply the names.
    """

    def __init__(self, fn: Callable[..., object], name: str) -> None:
        """Reads the parameters of `fn`. `name` is what errors call it."""
        self.name = name
        self.signature, self.is_opaque = _parameters_of(fn)
        self.has_borrowed_defaults = _borrows_signature(fn)
        """Whether the defaults belong to what it wraps. `jax.jit` would trace one if passed it."""
        parameters = self.signature.parameters.values()
        self.parameters = [p for p in parameters if p.kind is not Parameter.VAR_KEYWORD]
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self.varargs, self.varkw = (
            next((p.name for p in parameters if p.kind is kind), None) for kind in _VARIADIC
        )
        self._keywords = {
            p.name
            for p in parameters
            if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        }

    def require_parameters(self, names: Sequence[str], option: str) -> None:
        """Raises unless each of the `names` that `option` gives is a parameter."""
        for name in names:
            if name not in self.signature.parameters and self.varkw is None:
                raise TypeError(
                    f"`{option}` names `{name}`, which is no parameter of `{self.name}`. "
                    + suggest(name, self.signature.parameters)
                )

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool = False
    ) -> list[Argument]:
        """The arguments in the order of the parameters, then extra keywords by name.

        With `partial`, parameters that were not given have the value `MISSING`.
        """
        if not self.is_opaque:
            return self._bind(args, kwargs, partial)
        try:
            bound = self._bind(args, kwargs, partial=True)
        except TypeError:
            return Binder(lambda *args, **kwargs: None, self.name).bind(args, kwargs)
        return [
            argument._replace(passing="=") if argument.sources == (argument.name,) else argument
            for argument in bound
            if argument.sources or partial
        ]

    def bind_or_fill(
        self, args: Sequence[object], kwargs: Mapping[str, object], known: Mapping[str, object]
    ) -> list[Argument]:
        """Like `bind`, but what was left out comes from `known` before it comes from a default."""
        arguments = self.bind(args, kwargs, partial=True)
        given = {argument.name for argument in arguments}
        arguments += [Argument(name, MISSING, (), "=") for name in sorted(known.keys() - given)]
        filled = []
        for argument in arguments:
            if not argument.sources and argument.name in known:
                argument = argument._replace(value=known[argument.name])
            elif argument.value is MISSING:
                default = self.signature.parameters[argument.name].default
                if self.is_opaque:
                    continue
                if default is MISSING:
                    raise self._missing(argument.name)
                argument = argument._replace(value=default)
            filled.append(argument)
        return filled

    def covered(self, names: Sequence[str], arguments: Sequence[Argument]) -> Collection[str]:
        """The arguments that an option's `names` stand for. `**kwargs` covers extra keywords."""
        if self.varkw not in names:
            return names
        declared = {parameter.name for parameter in self.parameters}
        return {*names, *(argument.name for argument in arguments if argument.name not in declared)}

    def _missing(self, name: str) -> TypeError:
        return TypeError(f"{self.name}() is missing the required argument `{name}`.")

    def _bind(
        self, args: Sequence[object], kwargs: Mapping[str, object], partial: bool
    ) -> list[Argument]:
        """Matches arguments to parameters as Python does. With `partial`, some may be missing."""
        if len(args) > len(self.positional) and self.varargs is None:
            names = f" ({', '.join(self.positional)})" if self.positional else ""
            raise TypeError(
                f"{self.name}() takes {count(len(self.positional), 'positional argument')}"
                f"{names}, but too many were given: {len(args)}."
            )
        given: dict[str, tuple[Any, tuple[int | str, ...]]] = {
            name: (value, (position,))
            for position, (name, value) in enumerate(zip(self.positional, args, strict=False))
        }
        if self.varargs is not None:
            first = len(self.positional)
            given[self.varargs] = tuple(args[first:]), tuple(range(first, len(args)))
        extras = []
        for name, rank in sorted(zip(kwargs, range(len(kwargs)), strict=True)):
            if name in self._keywords:
                if name in given:
                    raise TypeError(f"{self.name}() got multiple values for argument `{name}`.")
                given[name] = kwargs[name], (name,)
            elif self.varkw is not None:
                extras.append(Argument(name, kwargs[name], (name,), "=", rank))
            else:
                raise TypeError(
                    f"{self.name}() got an unexpected keyword argument `{name}`. "
                    + suggest(name, sorted(self._keywords))
                )
        bound = []
        for parameter in self.parameters:
            name = parameter.name
            if name not in given and parameter.default is MISSING and not partial:
                raise self._missing(name)
            value, sources = given.get(name, (MISSING if partial else parameter.default, ()))
            bound.append(Argument(name, value, sources, _PASSING.get(parameter.kind, "")))
        return bound + extras


def extra_keywords(arguments: Sequence[Argument]) -> list[str]:
    """The names of the arguments that go to `**kwargs`, in the call's order."""
    ranked = ((x.rank, x.name) for x in arguments if x.rank is not None)
    return [name for _, name in sorted(ranked)]


def as_args_and_kwargs(
    structure: Structure, values: Sequence[Any]
) -> tuple[list[Any], dict[str, object]]:
    """The positional and keyword arguments that pass one value for each tree of `structure`."""
    args: list[Any] = []
    kwargs = {}
    for name, passing, value in zip(structure.names, structure.passing, values, strict=True):
        if passing == "=":
            kwargs[name] = value
        else:
            args += value if passing == "*" else [value]
    names = [*sorted(kwargs.keys() - structure.keywords), *structure.keywords]
    return args, {name: kwargs[name] for name in names}


def code_of(fn: object) -> object:
    """The code that identifies a definition, whatever wraps it."""
    functions = [layer for layer in layers(fn) if isinstance(layer, types.FunctionType)]
    return functions[-1].__code__ if functions else fn
