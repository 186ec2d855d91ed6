"""Decides whether two programs are the same to XLA, whatever their names and source lines.

A jaxpr is turned into nested tuples that can be hashed and compared. The values of scalar literals
are kept apart, so `x * 0.1` and `x * 0.2` have the same `shape` and other `scalars`. `program` uses
this to share executables.
"""

import functools
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive

from ..._base.jax_types import AnyJaxpr, Atom, Equation
from ..._compat.jax.versions import ClosedJaxpr, Jaxpr
from ..._jaxprs.nested import CUSTOM_DERIVATIVES, can_reenter
from ..._objects.keys import strict_key
from ..._objects.source.lines import equation_line
from ..._objects.transfers import on_host

_LARGEST_EMBEDDED_BYTES = 1 << 16
# These may run the user's Python when they are lowered or executed.
_RUNS_PYTHON = ("callback", "custom_partitioning", "debug_", "pallas", "hi_primitive")
# A ref is an input like any other, so using one does not tie a program to it.
_REF_EFFECTS = frozenset({"ReadEffect", "WriteEffect", "AccumEffect"})
# Only the primal is shared, so how a program would be differentiated does not matter.
_IGNORED = {"jit": ("name",), "remat2": ("policy",)}
_HOISTED = (jnp.floating, jnp.integer, jnp.bool_)


class ScalarLiteral(NamedTuple):
    """A scalar literal that could become an input."""

    place: tuple[Equation | None, int]
    """The literal's equation and its position there. None stands for the program's outputs."""
    literal: Any


class Fingerprint:
    """What a program computes. Programs with equal `shape`, `fixed` and `scalars` are the same."""

    def __init__(self, jaxpr: AnyJaxpr) -> None:
        """Walks `jaxpr` once, separating its structure from its constants."""
        self.obstacle: str | None = None
        """Why an equal fingerprint would not prove an equal program."""
        if not {type(effect).__name__ for effect in jaxpr.effects} <= _REF_EFFECTS:
            self.obstacle = "it has a callback or another effect"
        self.constants: list[ScalarLiteral] = []
        self.primitives: set[Any] = set()
        self._fixed: list[Hashable] = []
        self._seen: dict[tuple[int, bool], int] = {}
        self._indices: dict[tuple[int, int], int] = {}
        """The index in `constants` of each place, by its equation's id and its position."""
        self.shape = self._jaxpr(jaxpr, hoistable=True, outermost=True)
        """Everything but the values of scalar literals."""
        self.fixed = tuple(self._fixed)
        """The bytes of the scalar literals that cannot become inputs."""
        self.scalars = tuple(_contents(constant.literal) for constant in self.constants)
        """The bytes of each of `constants`."""
        kinds = (constant.literal.aval.dtype for constant in self.constants)
        self.integers = frozenset(i for i, kind in enumerate(kinds) if kind.kind in "iub")
        """The indices of the `constants` that are ints or bools."""
        try:
            hash(self.shape)
        except TypeError:
            self.obstacle = "one of its primitives has a parameter that cannot be compared"

    @property
    def is_only_jax(self) -> bool:
        """Whether all primitives are JAX's or ours. A user's may have been given a new lowering."""
        return self.primitives <= _jax_primitives(len(sys.modules))

    def _jaxpr(self, closed: AnyJaxpr, hoistable: bool, outermost: bool = False) -> Hashable:
        """Returns a hashable form of a jaxpr, with its variables numbered in order.

        A jaxpr that was met before is only a number. `hoistable` says whether its scalar literals
        may become inputs.
        """
        if (id(closed), hoistable) in self._seen:
            return self._seen[id(closed), hoistable]
        self._seen[id(closed), hoistable] = len(self._seen)
        jaxpr = getattr(closed, "jaxpr", closed)
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers = {variable: number for number, variable in enumerate(inputs)}

        def atoms(
            holder: Equation | None, operands: list[Atom], hoistable: bool
        ) -> tuple[object, ...]:
            return tuple(
                self._literal(ScalarLiteral((holder, position), atom), hoistable)
                if isinstance(atom, Literal)
                else numbers[atom]
                for position, atom in enumerate(operands)
            )

        parts: list[Any] = [tuple([variable.aval for variable in inputs])]
        parts += map(self._embedded, getattr(closed, "consts", ()))
        for equation in jaxpr.eqns:
            avals = tuple([variable.aval for variable in equation.outvars])
            operands = atoms(equation, equation.invars, hoistable)
            params = self._params(equation, hoistable)
            parts.append((equation.primitive, operands, params, avals, equation.ctx))
            for variable in equation.outvars:
                numbers[variable] = len(numbers)
        return *parts, atoms(None, jaxpr.outvars, outermost)

    def _literal(self, constant: ScalarLiteral, hoistable: bool) -> object:
        """Returns a literal's part of `shape`, and keeps a scalar's value apart."""
        aval = constant.literal.aval
        if aval.shape:
            return aval, self._embedded(constant.literal.val)
        if not hoistable or not any(jnp.issubdtype(aval.dtype, kind) for kind in _HOISTED):
            self._fixed.append(_contents(constant.literal))
            return aval
        # Two jaxprs can share an equation, as two prunings of one do. Its literal is one input.
        equation, position = constant.place
        index = self._indices.setdefault((id(equation), position), len(self.constants))
        if index == len(self.constants):
            self.constants.append(constant)
        return aval, index

    def _embedded(self, array: jax.Array) -> Hashable:
        """The bytes of an array that is built into a jaxpr. A large one is an obstacle instead."""
        try:
            if array.nbytes <= _LARGEST_EMBEDDED_BYTES:
                return on_host(array).tobytes()
        except (AttributeError, TypeError, RuntimeError):
            pass
        self.obstacle = "an inner `jax.jit` has an array built in that is too large to compare"
        return None

    def _params(self, equation: Equation, hoistable: bool) -> object:
        """Returns a hashable form of an equation's parameters, or notes that it runs Python."""
        name = equation.primitive.name
        params = equation.params
        self.primitives.add(equation.primitive)
        if any(word in name for word in _RUNS_PYTHON):
            line = equation_line(equation)
            where = f" at {line}" if line else ""
            self.obstacle = f"`{name}`{where} runs Python, as a callback does"
            return None
        if name in CUSTOM_DERIVATIVES:
            return self._param(params["call_jaxpr"], hoistable)
        hoistable = hoistable and can_reenter(equation)
        ignored = _IGNORED.get(name, ())
        return tuple(
            [(k, self._param(v, hoistable)) for k, v in params.items() if k not in ignored]
        )

    def _param(self, value: object, hoistable: bool) -> object:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._jaxpr(value, hoistable)
        if isinstance(value, tuple | list):
            return type(value), *[self._param(item, hoistable) for item in value]
        if isinstance(value, float | complex | np.generic):
            return strict_key(value)
        return type(value), value


def _contents(literal: Any) -> bytes:
    return on_host(literal.val).astype(literal.aval.dtype).tobytes()


@functools.lru_cache(maxsize=1)
def _jax_primitives(modules_loaded: int) -> frozenset[object]:
    """The primitives of JAX and tracefn. The argument only renews the cache after an import."""
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.startswith(("jax.", "tracefn._state."))
    ]
    return frozenset(
        value
        for module in modules
        for value in list(vars(module).values())
        if issubclass(type(value), Primitive)
    )
