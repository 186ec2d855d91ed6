"""What to do about the compiles of an owner that is no Function."""

import collections
import dataclasses
from collections.abc import Sequence

from .._base.events import Cause, Event, is_number
from .._base.jax_types import Equation
from .._base.jit_options import JitOptions
from .._base.options import Options, parameter_of
from .._jaxprs.interpreter import equations
from .._shapes.padding.padded_program import may_serve_both
from .fixes import joint_advice
from .jitted import Jitted
from .owners import Owner
from .storms import THRESHOLD

_NEEDS_IMPORT = "  # after `import tracefn`"


def advice_lines(owner: Owner, events: Sequence[Event], names: Sequence[str] = ()) -> list[str]:
    """For the most frequent causes first. `names` are what a notebook calls the function."""
    if isinstance(owner, Jitted):
        lines = _for_a_function(owner, events, names)
    else:
        lines = _for_single_operations(owner, events) if owner.kind != "function" else []
    return [f"Fix: {line}" for line in dict.fromkeys(lines) if line]


def _for_single_operations(owner: Owner, events: Sequence[Event]) -> list[str | None]:
    kinds = collections.Counter(cause.kind for event in events for cause in event.causes)
    if kinds["eager_loop"] >= 2:
        return ["# put the step that makes this call under `jax.jit`, which then compiles it once"]
    if kinds["eager_sizes"]:
        return [
            "# keep the array at its full size and fill it with `.at[i].set`, or use NumPy: "
            "`jit` too compiles for each size"
        ]
    if kinds["eager"] >= THRESHOLD and owner.kind == "eager":
        return ["# put these operations under `jax.jit`, which compiles them as one for each shape"]
    return []


def _for_a_function(
    owner: Jitted, events: Sequence[Event], names: Sequence[str]
) -> list[str | None]:
    alike: dict[frozenset[str], list[Event]] = {}
    for event in events:
        alike.setdefault(frozenset(cause.kind for cause in event.causes), []).append(event)
    ranked = sorted(
        alike, key=lambda kinds: ("function_redefined" not in kinds, -len(alike[kinds]))
    )
    return [
        _fix_line(alike[kinds][0], len(alike[kinds]), owner, names) for kinds in ranked if kinds
    ]


def _fix_line(event: Event, repeats: int, owner: Jitted, names: Sequence[str]) -> str | None:
    """What to do about an event's causes, for code that is written as the owner is."""
    # A function that is new each time would compile whatever its arguments were.
    cause = min(event.causes, key=lambda cause: cause.kind != "function_redefined")
    if cause.kind == "python_value" and is_number(cause.after):
        return _for_a_number(cause, owner, names) if _shapes_agree(owner) else None
    if cause.kind == "size" and repeats + 1 >= THRESHOLD and not owner.wrapper.startswith("lax."):
        return _for_sizes(owner, names) if _may_be_padded(owner) else None
    if cause.kind == "function_redefined":
        event = dataclasses.replace(event, causes=(cause,))
    advice = joint_advice(event, repeats, owner.signature_of(event))
    return advice and f"{advice.code}{'  #' * ('#' not in advice.code) or ':'} {advice.reason}"


def _for_a_number(cause: Cause, owner: Jitted, names: Sequence[str]) -> str:
    name = parameter_of(cause.path)
    if names:
        return f"%tracefn fix {names[0]}  # passes `{name}` at run time"
    if owner.traces_only_arrays:
        return f"# pass `jnp.asarray({cause.path})`, since only arrays are traced"
    return f"# take `{name}` out of static_argnums or static_argnames"


def _for_sizes(owner: Jitted, names: Sequence[str]) -> str | None:
    if names:
        return f"%tracefn fix {names[0]}  # pads to a few sizes"
    if (called := owner.called()) is None or owner.traces_only_arrays:
        return f"@tracefn.function(pad=True, autograph=False){_NEEDS_IMPORT}"
    options = Options(pad=True, autograph=False, jit=JitOptions.of(called, owner.options))
    shardings = {name: owner.options.get(name) for name in ("in_shardings", "out_shardings")}
    options = dataclasses.replace(
        options, in_shardings=shardings["in_shardings"], out_shardings=shardings["out_shardings"]
    )
    return options.as_code() + _NEEDS_IMPORT


def _latest_pairs(owner: Jitted) -> list[tuple[Equation, Equation]] | None:
    """The equations of its two latest programs side by side, if they are the same operations.

    Trying a fix would run the user's code, so what JAX holds has to tell whether it can help.
    """
    programs = (held.program for held in reversed(list(owner.signatures.values())))
    jaxprs = [jaxpr for program in programs if program and (jaxpr := program.jaxpr())][:2]
    if len(jaxprs) < 2:
        return []
    first, second = (list(equations(jaxpr)) for jaxpr in jaxprs)
    are_alike = [x.primitive for x in first] == [x.primitive for x in second]
    return list(zip(first, second, strict=True)) if are_alike else None


def _shapes(equation: Equation) -> list[object]:
    return [getattr(atom.aval, "shape", ()) for atom in (*equation.invars, *equation.outvars)]


def _shapes_agree(owner: Jitted) -> bool:
    pairs = _latest_pairs(owner)
    return pairs is not None and all(_shapes(a) == _shapes(b) for a, b in pairs)


def _may_be_padded(owner: Jitted) -> bool:
    pairs = _latest_pairs(owner)
    resized = ((a, b) for a, b in pairs or () if _shapes(a) != _shapes(b))
    return pairs is not None and all(may_serve_both(*pair) for pair in resized)
