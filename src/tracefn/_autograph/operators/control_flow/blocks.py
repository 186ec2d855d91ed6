"""Traces one block of a run-time branch or loop, and records all that it would have changed.

The block is Python, and really does assign variables and attributes as it is traced. A snapshot
from before it finds those changes and then undoes them, so that the other side, or the next
attempt, starts from the same state.
"""

import contextlib
import dis
import functools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util

from ...._base.modes import Branch, modes, using
from ...._compat.flax import current_level_state
from ...._compat.jax.versions import get_opaque_trace_state
from ...._guards.monitor.output import OutputInBranch
from ...._objects.classify import is_user_file
from ...._objects.containers import flax_level_place
from ...._objects.keys import is_same_value, is_tracer
from ...._objects.source.lines import SourceLine
from ...._objects.storage.holders import ClosureVariable, Globals
from ...._objects.storage.places import Place
from ...._objects.walk import holds_jax_array
from ...._state.python_floats import bits_behind
from ...context import OpenBlock, Site, Unset, context, fail, raise_swallowed_failure
from .. import messages
from ..aliases import check_aliases, retire_aliases
from ..merging import FlattenedTree, flatten_value, leaves
from ..reach import ReachableState
from .jumps import Block, Exit, ExitValues, Jump

__tracebackhide__ = True
# JAX then attributes the `cond` or `while` itself to the user's line.
source_info_util.register_exclusion(str(pathlib.Path(__file__).parents[2]))

# The value of a variable that nothing reads again, so that it need not be carried.
DROPPED = Unset("", lambda: ValueError("This variable was not kept by a run-time branch or loop."))


class TracedBlock(NamedTuple):
    """The jaxpr of one side of a branch, or one iteration of a loop, and what it leaves behind."""

    jaxpr: Any
    outputs: dict[int, Any]  # the tracers that it gives, in order, by id
    code: Any  # which exit it takes
    exits: dict[Exit, dict[Place | None, FlattenedTree]]  # the local variables at each
    changed: dict[Place, FlattenedTree]  # shared by every exit: attributes, items and so on

    def replay(self, consts: Sequence[object], *inputs: object) -> Callable[[Any], object]:
        """Evaluates the jaxpr. Returns a function from the block's tracers to their new values."""
        results = jax.core.eval_jaxpr(self.jaxpr.jaxpr, consts, *inputs)
        by_id = dict(zip(self.outputs, results, strict=True))
        return lambda value: by_id.get(id(value), value)


class StagedStatement:
    """A branch or loop that is decided at run time, with the state of Python just before it.

    `own` has the local variables that it may assign, and `snapshot` all that its blocks can reach.
    """

    def __init__(self, site: Site, blocks: Sequence[Any], pending: Jump | None = None) -> None:
        """`blocks` are the user's code that will run, as functions or with a loop's item bound.

        `pending` is an earlier jump whose exits this statement chooses between.
        """
        context.reset_if_idle()  # A lambda or a generator has no scope that would do this.
        self.site = site
        functions = [getattr(block, "func", block) for block in blocks]
        self.own = {
            Place(ClosureVariable(cell, name))
            for block in functions
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
            if name in site.sets
        }
        roots = [("item", block) for block in blocks]
        for exit_values in pending.exits.values() if pending else ():
            roots += [(str(place or "result"), value) for place, value in exit_values.items()]
            places = [place for place in exit_values if place is not None]
            roots += [(str(place), place.holder.owner) for place in places]
            self.own.update(places)
        self.snapshot = ReachableState(roots, site.outer)

    def trace(
        self,
        run: Block,
        taken: Callable[..., Any],
        inputs: Sequence[object] = (),
        also: Sequence[Place] = (),
    ) -> TracedBlock:
        """Traces `run(*inputs)`, and undoes what it changed.

        `taken(*inputs)` gives the condition under which the block runs. The places in `also` count
        as changed in any case.
        """
        recorded: list[TracedBlock] = []
        outside = get_opaque_trace_state()
        aliases = len(context.aliases)
        # A `print` in a loop shows that it is being traced. In a branch it would say it was taken.
        may_print = self.site.is_loop and (modes.branch is None or modes.branch.may_print)
        branch = Branch(may_print=may_print)

        def run_and_record(*arguments: object) -> list[Any]:
            """Runs the block inside JAX's trace, and returns the tracers that it leaves behind."""
            condition = functools.partial(taken, *arguments)
            inside = get_opaque_trace_state()
            iterators = self.snapshot.iterators
            block = OpenBlock(self.site, iterators, outside, inside, condition, bool(inputs))
            context.open_blocks.append(block)
            try:
                for level in levels:
                    level.set(current_level_state())
                jump = run(*arguments) or Jump.certain(Exit.NEXT)
            finally:
                context.open_blocks.pop()
            raise_swallowed_failure()
            check_aliases()
            recorded.append(self._record(jump, also))
            return list(recorded[-1].outputs.values())

        try:
            # The record holds on to the block's tracers on purpose, to know them when it replays.
            with self._flax_levels() as levels, jax.check_tracer_leaks(False), using(branch=branch):
                jaxpr = jax.make_jaxpr(run_and_record)(*inputs)
        except OutputInBranch as output:
            raise fail(messages.output_error(output.line, self.site)) from None
        except Exception as error:
            line = None if error is context.failure else _raising_line(error)
            if line is not None:
                raise fail(messages.raise_error(error, line, self.site)) from error
            fail(error)
            raise
        finally:
            self.snapshot.restore()
            retire_aliases(aliases)
        return recorded[-1]._replace(jaxpr=jaxpr)

    def is_outer(self, value: object, traced: TracedBlock) -> bool:
        """Whether `value` existed before the block ran."""
        return id(value) in self.snapshot.seen or any(value is c for c in traced.jaxpr.consts)

    def check_change(self, place: Place, after: FlattenedTree, may_unroll: bool = False) -> None:
        """Raises if assigning `after` to `place` would leave a tracer where it outlives the trace.

        Inside a Function that is allowed, since it writes the value back after each call. But a
        loop that `may_unroll` is unrolled instead, if that keeps a Python number what it is.
        """
        if place in self.own:
            return
        frame = modes.frame
        holder = place.holder
        if frame is not None and (not isinstance(holder, Globals) or place.key in frame.assigned):
            frame.note_carried((id(holder.owner), place.key))
            if not may_unroll or holds_jax_array(place.get()):
                return
        if self.snapshot.outlives_trace(place):
            raise fail(
                messages.outliving_error(place, flatten_value(place.get()), after, self.site)
            )

    @contextlib.contextmanager
    def _flax_levels(self) -> Iterator[list[Any]]:
        """Yields the Flax trace levels that may move into the block's trace, and restores them."""
        # Flax refuses changes from a deeper trace because they would be lost. We carry them.
        levels = [flax_level_place(x) for x in self.snapshot.flax_levels if x.is_valid()]
        saved = [level.get() for level in levels]
        try:
            yield levels
        finally:
            for level, state in zip(levels, saved, strict=True):
                level.set(state)

    def _record(self, jump: Jump, also: Sequence[Place]) -> TracedBlock:
        """Collects what the block changed. The result lacks the jaxpr, which is unfinished."""
        label = self.snapshot.other_change()
        if label is not None:
            raise fail(messages.side_effect_error(label, self.site))
        changes = {place: place.get() for place in also} | self.snapshot.changed_places()
        # Each exit has its own values for these. Any other place has one for all the exits.
        private = {place for place in self.own if str(place) not in self.site.shared}
        local: ExitValues = {place: value for place, value in changes.items() if place in private}
        exits: dict[Exit, dict[Place | None, FlattenedTree]] = {}
        for kind, exit_values in jump.exits.items():
            live = self.site.always if kind == Exit.RETURN else self.site.live
            exits[kind] = {
                place: flatten_value(value if place is None or str(place) in live else DROPPED)
                for place, value in (local | exit_values).items()
            }
        changed = {p: flatten_value(value) for p, value in changes.items() if p not in private}
        trees = [FlattenedTree(jump.code), *changed.values()]
        trees += [tree for exit_values in exits.values() for tree in exit_values.values()]
        outputs = {id(leaf): leaf for tree in trees for leaf in leaves(tree) if is_tracer(leaf)}
        # A traced Python float has a second tracer, with its full 64 bits.
        floats = [bits_behind(leaf) for leaf in outputs.values()]
        outputs |= {id(bits): bits for bits in floats if is_tracer(bits)}
        return TracedBlock(None, outputs, jump.code, exits, changed)


def without_equal_values(changed: dict[Place, FlattenedTree]) -> dict[Place, FlattenedTree]:
    """Drops the places that were only given an equal number or string."""
    return {p: tree for p, tree in changed.items() if not is_same_value(p.get(), tree.value)}


def _raising_line(error: BaseException) -> SourceLine | None:
    """Returns the line of the user's `raise` or `assert` that raised `error`, if one did."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    if entry is None or not is_user_file(entry.tb_frame.f_code.co_filename):
        return None
    code = entry.tb_frame.f_code
    raises = code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return SourceLine(code.co_filename, entry.tb_lineno) if raises else None
