"""Run-time branches: traces both sides, merges what they leave behind, and emits a `lax.cond`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ...._base.jax_types import Equation
from ...._jaxprs.nested import called_jaxpr
from ...._objects.keys import is_inexact
from ...._objects.storage.places import Place
from ...._state.checks import failure_of
from ...context import Site, context, fail
from ..aliases import watch_copies
from ..array_types import Choice, cast, is_narrowed
from ..merging import (
    CannotMerge,
    FlattenedTree,
    build,
    choices,
    export,
    flatten_value,
    is_immutable_value,
    is_unbound,
    require_same_types,
    unify,
)
from ..messages import mismatch_error, unusable
from .blocks import DROPPED, StagedStatement, TracedBlock, without_equal_values
from .jumps import Block, Exit, Jump, install, simplify

__tracebackhide__ = True

# Cheap and defined for every input, so running them on the side not taken does no harm.
_HARMLESS_PRIMITIVES = frozenset(
    """lt le gt ge eq ne and or xor not add sub mul div rem sign neg abs select_n reduce_and
    convert_element_type""".split()
)


def nothing() -> None:
    """The block of an absent `else`."""


def branch(
    condition: Any,
    if_true: Block,
    if_false: Block,
    site: Site,
    blocks: Sequence[Any],
    pending: Jump | None = None,
    self_guarded: bool = False,
) -> Jump | None:
    """Runs one of two sides on a traced `condition`, and returns how the taken side ended.

    `blocks` is the user's code in the sides, and `pending` the jump that `condition` comes from, if
    any. `self_guarded` says that a side tests `condition` itself, as a `while` does, so both may
    run and a `select` picks the result.
    """
    staged = StagedStatement(site, blocks, pending)
    sides = staged.trace(if_true, lambda: condition), staged.trace(if_false, lambda: ~condition)

    changed = {}
    assigned = without_equal_values(sides[0].changed) | without_equal_values(sides[1].changed)
    for place, tree in assigned.items():
        staged.check_change(place, tree)
        changed[place] = _merge(staged, place, [side.changed for side in sides])
    exits = {
        kind: _merge_exit(staged, kind, sides)
        for kind in sorted({*sides[0].exits, *sides[1].exits})
    }
    code = unify(FlattenedTree(sides[0].code), FlattenedTree(sides[1].code), "")

    trees = [code, *changed.values()]
    trees += [tree for exit_values in exits.values() for tree in exit_values.values()]
    needed = [choice for tree in trees for choice in choices(tree)]
    context.has_traced_numbers |= any(
        is_immutable_value(source) for choice in needed for source in choice.sources
    )
    arrays = _select(condition, sides, needed, self_guarded)
    return finish(site, build(code, arrays, []), changed, exits, arrays)


def finish(
    site: Site,
    code: jax.typing.ArrayLike,
    changed: dict[Place, FlattenedTree],
    exits: dict[Exit, dict[Place | None, FlattenedTree]],
    arrays: dict[Choice, jax.Array],
) -> Jump | None:
    """Assigns the results of a run-time branch or loop to their places, and returns its jump.

    `code` tells which of the `exits` was taken, and `arrays` has the value of each `Choice`.
    """
    shared: list[Any] = []
    install({place: build(tree, arrays, shared) for place, tree in changed.items()})
    copies: dict[Exit, list[Any]] = {kind: list(shared) for kind in exits}
    values = {
        kind: {place: build(tree, arrays, copies[kind]) for place, tree in exit_values.items()}
        for kind, exit_values in exits.items()
    }
    for kind, exit_values in values.items():
        install(exit_values)
        watch_copies(copies[kind], site)
    return simplify(Jump(code, values))


def resume(
    jump: Jump | None, kind: Exit, block: Block, site: Site, blocks: Sequence[Any] = ()
) -> Jump | None:
    """Runs `block` on the paths where `jump` took the exit `kind`, and keeps its other exits."""
    if jump is None:
        return block() if kind == Exit.NEXT else None
    if kind not in jump.exits:
        return jump

    def resumed() -> Jump | None:
        install(jump.exits[kind])
        return block()

    if len(jump.exits) == 1:
        return resumed()
    return branch(jump.code == int(kind), resumed, lambda: jump.without(kind), site, blocks, jump)


def _merge(
    staged: StagedStatement, place: Place | None, sides: Sequence[dict[Any, FlattenedTree]]
) -> FlattenedTree:
    """Merges the values that the two sides of a branch leave in `place` (None: the result).

    If their types differ, a local variable raises when it is next read. Any other place raises now.
    """
    first, second = (
        side[place] if place is None or place in side else flatten_value(place.get())
        for side in sides
    )
    if first.value is DROPPED or second.value is DROPPED:
        return FlattenedTree(DROPPED)
    try:
        merged = unify(first, second, str(place or ""))
        require_same_types(merged)
        # A branch must not give a Python number a dtype that changes it, such as `uint8`.
        for choice in () if staged.site.is_loop else choices(merged):
            if is_narrowed(choice):
                raise CannotMerge(str(place or ""), *map(FlattenedTree, choice.sources))
        return merged
    except CannotMerge as mismatch:
        if is_unbound(first.value) and is_unbound(second.value):
            return first
        if place is not None and place in staged.own:
            return unusable(mismatch, staged.site, place, in_loop=False)
        raise fail(mismatch_error(mismatch, staged.site, place, in_loop=False)) from None


def _merge_exit(
    staged: StagedStatement, kind: Exit, sides: Sequence[TracedBlock]
) -> dict[Place | None, FlattenedTree]:
    """Merges the variables for one kind of exit, such as `break`, which one or both sides take."""
    # Every exit lists every variable that another exit changed, since they share the cells.
    places: dict[Place | None, None] = {
        place: None
        for side in sides
        for exit_values in side.exits.values()
        for place in exit_values
        if place is not None or exit_values is side.exits.get(kind)
    }
    if all(kind in side.exits for side in sides):
        return {place: _merge(staged, place, [s.exits[kind] for s in sides]) for place in places}
    # Only one side takes this exit, so its values need only be passed out of that side's trace.
    index = 0 if kind in sides[0].exits else 1
    exit_values = sides[index].exits[kind]
    return {
        place: export(exit_values[place], index, lambda value: staged.is_outer(value, sides[index]))
        if place is None or place in exit_values
        else FlattenedTree(place.get())
        for place in places
    }


def _select(
    condition: Any, sides: Sequence[TracedBlock], needed: list[Choice], self_guarded: bool
) -> dict[Choice, jax.Array]:
    """Emits the branch, and returns the array of each choice."""

    def key(choice: Choice) -> tuple[int, ...]:
        return tuple(map(id, choice.sources))

    distinct = {key(choice): choice for choice in needed}

    def side(index: int) -> Callable[[], list[Any]]:
        def run() -> list[Any]:
            replayed = sides[index].replay(sides[index].jaxpr.consts)
            return [
                cast(replayed(choice.sources[index]), choice.type) for choice in distinct.values()
            ]

        return run

    equations = [equation for block in sides for equation in block.jaxpr.eqns]
    # A select is cheaper than a branch, but would let a NaN into the gradient of the other side.
    differentiable = any(is_inexact(choice.type) for choice in needed)
    harmless = not equations or (not differentiable and all(map(_is_harmless, equations)))
    if self_guarded or harmless:
        results = [
            jax.lax.select(condition, *pair) for pair in zip(side(0)(), side(1)(), strict=True)
        ]
    else:
        results = jax.lax.cond(condition, side(0), side(1))
    by_key = dict(zip(distinct, results, strict=True))
    return {choice: by_key[key(choice)] for choice in needed}


def _is_harmless(equation: Equation) -> bool:
    """Whether an equation may run on the side that is not taken."""
    failure = failure_of(equation)
    if failure is not None:
        # A masked check passes wherever its side is not taken.
        return failure.message.partition("\n")[0] in context.masked_checks
    if equation.primitive.name == "jit":  # Such as `//`.
        return all(map(_is_harmless, called_jaxpr(equation).eqns))
    return equation.primitive.name in _HARMLESS_PRIMITIVES and not equation.outvars[0].aval.shape
