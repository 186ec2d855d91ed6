"""The options of `jax.jit`, in the hashable form in which `tracefn.jit` keeps them.

Released pickles name these classes and their fields, so a rename needs an entry in `_old_names`.
"""

import dataclasses
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .pythons import signature_of


class Chosen(NamedTuple):
    """The arguments that a pair such as `static_argnums` and `static_argnames` selects."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, numbers: Any, names: Any, parameters: Mapping[int, str]) -> "Chosen":
        """Normalises the user's pair. As in JAX, if only one is given, it implies the other.

        `parameters` has the name at each position that can also be passed by keyword.
        """
        if numbers is not None:
            listed = numbers if isinstance(numbers, Iterable) else [numbers]
            numbers = tuple(map(operator.index, listed))
        if names is not None:
            names = (names,) if isinstance(names, str) else tuple(names)
        if numbers is None:
            numbers = tuple(n for n, name in parameters.items() if name in (names or ()))
        elif names is None:
            names = tuple(name for n, name in parameters.items() if n in numbers)
        return cls(numbers, names or ())

    def has(self, source: int | str, positional: int) -> bool:
        """Whether a position or keyword is selected. The call has `positional` positional ones."""
        if isinstance(source, str):
            return source in self.names
        return source in self.numbers or source - positional in self.numbers

    def including(self, names: Collection[str], parameters: Mapping[int, str]) -> "Chosen":
        """This selection, and the parameters with these `names`."""
        more = Chosen.of(None, [name for name in names if name not in self.names], parameters)
        return Chosen(self.numbers + more.numbers, self.names + more.names)

    def without(self, names: Collection[str], parameters: Mapping[int, str]) -> "Chosen":
        """This selection, less the parameters with these `names`."""
        numbers = tuple(n for n in self.numbers if parameters.get(n) not in names)
        return Chosen(numbers, tuple(name for name in self.names if name not in names))


@dataclasses.dataclass(frozen=True)
class JitOptions:
    """All the options of `jax.jit` except the shardings, which `Options` has."""

    static: Chosen = dataclasses.field(default_factory=Chosen)
    donated: Chosen = dataclasses.field(default_factory=Chosen)
    for_xla: tuple[tuple[str, Any], ...] = ()
    """The options that go to JAX unchanged, with `compiler_options` as pairs."""
    parameters: tuple[tuple[int, str], ...] = ()
    """The position and name of each parameter that can be passed either way."""

    @classmethod
    def of(cls, fn: Callable[..., object], given: Mapping[str, Any]) -> "JitOptions":
        """Builds the options from the keywords `given` to `jax.jit` for the function `fn`."""
        try:
            listed = list(signature_of(fn).parameters.values())
        except (TypeError, ValueError):
            listed = []
        parameters = {n: p.name for n, p in enumerate(listed) if p.kind is p.POSITIONAL_OR_KEYWORD}
        static, donated = (
            Chosen.of(given.get(f"{kind}_argnums"), given.get(f"{kind}_argnames"), parameters)
            for kind in ("static", "donate")
        )
        for_xla = tuple(
            (name, tuple(value.items()) if isinstance(value, dict) else value)
            for name, value in given.items()
            if value and not name.endswith(("_argnums", "_argnames", "_shardings"))
        )
        return cls(static, donated, for_xla, tuple(parameters.items()))

    def including(self, static: Collection[str], donated: Collection[str]) -> "JitOptions":
        """Returns a copy in which these parameters are static, or donated, too."""
        parameters = dict(self.parameters)
        return dataclasses.replace(
            self,
            static=self.static.including(static, parameters),
            donated=self.donated.including(donated, parameters),
        )

    def with_traced(self, names: Collection[str]) -> "JitOptions":
        """Returns a copy in which the parameters `names` are no longer static."""
        return dataclasses.replace(self, static=self.static.without(names, dict(self.parameters)))

    def arguments(self) -> dict[str, Any]:
        """The shortest keywords that ask `jax.jit` for these options."""
        arguments: dict[str, object] = {}
        for kind, chosen in (("static", self.static), ("donate", self.donated)):
            if Chosen.of(None, chosen.names, dict(self.parameters)) == chosen:
                if chosen.names:
                    arguments[f"{kind}_argnames"] = chosen.names
            else:
                arguments |= {f"{kind}_argnums": chosen.numbers, f"{kind}_argnames": chosen.names}
        return arguments | as_keywords(self.for_xla)


def as_keywords(for_xla: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Turns `JitOptions.for_xla` back into keywords for `jax.jit`."""
    return {name: dict(value) if name == "compiler_options" else value for name, value in for_xla}
