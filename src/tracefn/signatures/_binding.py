"""Matches a call's arguments to the body's parameters, however they were spelled."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._describe import count, suggest

Parameter = inspect.Parameter
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)
MISSING: Any = Parameter.empty


class Argument(NamedTuple):
    """One parameter's value. Each extra keyword is an argument of its own."""

    name: str
    value: Any
    sources: tuple[int | str, ...]
    """The positions or the keyword that it came from. Empty for a default."""


def layers(fn: Any) -> list[Any]:
    """A callable, then each one that it wraps, from the outside in."""
    found = []
    while fn is not None and len(found) < 50:
        found.append(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(fn, types.MethodType):
            fn = fn.__func__
        elif hasattr(fn, "__wrapped__") or isinstance(fn, types.FunctionType):
            fn = getattr(fn, "__wrapped__", None)
        else:
            call = inspect.getattr_static(type(fn), "__call__", None)
            fn = call if isinstance(call, types.FunctionType) else None
    return found


def _signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """The parameters that `fn` really takes: a wrapper's own, unless it takes anything."""
    try:
        own = inspect.signature(fn, follow_wrapped=False)
        if any(parameter.kind not in _VARIADIC for parameter in own.parameters.values()):
            return own
    except (TypeError, ValueError):
        pass
    try:
        return inspect.signature(fn)
    except (TypeError, ValueError):
        return _ANYTHING


class Binder:
    """The parameters of one callable."""

    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self.name = name
        self.signature = _signature_of(fn)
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
        self.may_rebind = any(
            isinstance(layer, types.FunctionType) and hasattr(layer, "__wrapped__")
            for layer in layers(fn)
        )
        """Whether a wrapper stands in front, which may add or take arguments of its own."""

    def accepting_anything(self) -> "Binder":
        return Binder(lambda *args, **kwargs: None, self.name)

    def require_parameters(self, names: Sequence[str], option: str) -> None:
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
        if len(args) > len(self.positional) and self.varargs is None:
            raise TypeError(
                f"{self.name}() takes {count(len(self.positional), 'positional argument')} "
                f"({', '.join(self.positional)}), but too many were given: {len(args)}."
            )
        given = {
            name: Argument(name, value, (position,))
            for position, (name, value) in enumerate(zip(self.positional, args, strict=False))
        }
        if self.varargs is not None:
            positions = tuple(range(len(self.positional), len(args)))
            given[self.varargs] = Argument(self.varargs, tuple(args[i] for i in positions), positions)
        extras = []
        for name in sorted(kwargs):
            argument = Argument(name, kwargs[name], (name,))
            if name in self._keywords:
                if given.setdefault(name, argument) is not argument:
                    raise TypeError(f"{self.name}() got multiple values for argument `{name}`.")
            elif self.varkw is not None:
                extras.append(argument)
            else:
                raise TypeError(
                    f"{self.name}() got an unexpected keyword argument `{name}`. "
                    + suggest(name, sorted(self._keywords))
                )
        bound = []
        for parameter in self.parameters:
            name = parameter.name
            if name not in given and parameter.default is MISSING and not partial:
                raise TypeError(f"{self.name}() is missing the required argument `{name}`.")
            default = MISSING if partial else parameter.default
            bound.append(given.get(name) or Argument(name, default, ()))
        return bound + extras

    def spell(
        self, names: Sequence[str], values: Sequence[Any], spelling: Sequence[Argument] = ()
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments that pass `values`, which are in `bind`'s order.

        Given the `spelling` of a call, it leaves out that call's defaults and keeps its keywords.
        """
        args: list[Any] = []
        kwargs = dict(list(zip(names, values, strict=True))[len(self.parameters) :])
        for index, (parameter, value) in enumerate(zip(self.parameters, values, strict=False)):
            sources = spelling[index].sources if spelling else (index,)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args += value
            elif sources and parameter.kind in _POSITIONAL and isinstance(sources[0], int):
                args.append(value)
            elif sources:
                kwargs[parameter.name] = value
        return args, dict(sorted(kwargs.items()))
