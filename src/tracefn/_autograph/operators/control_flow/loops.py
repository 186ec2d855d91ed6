"""Runs `while` and `for` in Python for as long as it can, and at run time from then on.

A `while` moves to run time at the first traced condition. A `for` over an array is tried as a scan
at once, and again after one iteration. Any other `for` runs in Python until a traced condition may
end it. Its remaining iterations then become a scan, or else one branch each.
"""

import functools
import itertools
from collections.abc import Callable, ItemsView, Iterable, Iterator, ValuesView
from typing import Any

import jax
import jax.numpy as jnp

from ...._state.numpy_edits import as_view
from ...context import Site, context, fail
from ..conditions import is_traced, truth
from ..values.introspection import iterated
from .blocks import StagedStatement
from .branches import branch, nothing, resume
from .carry import RunTimeLoop
from .jumps import Block, Exit, Jump
from .sequences import Steps, as_python, is_repeatable, sources_of, steps_of

__tracebackhide__ = True

# A loop that may stop at run time is unrolled into at most this many branches.
_UNROLL_LIMIT = 1000
_FINISHED = Jump.certain(Exit.FINISHED)


def while_(test: Callable[[], object], body: Block, orelse: Block, site: Site) -> Jump | None:
    """Runs a `while` statement, and returns the jump that leaves it, if any."""
    blocks = (test, body)

    def iteration(*_: object) -> Jump | None:
        jump = _end_iteration(body(), site)
        return resume(jump, Exit.NEXT, lambda: _go_on_if(truth(test())), site, blocks)

    def at_run_time(condition: jax.typing.ArrayLike) -> Jump | None:
        return _repeat(condition, iteration, site, blocks)

    while (condition := truth(test())) is True:
        jump = _end_iteration(body(), site)
        if jump is not None:
            jump = resume(jump, Exit.NEXT, lambda: at_run_time(truth(test())), site, blocks)
            return _leave(jump, orelse, site)
    return _leave(at_run_time(condition), orelse, site)


def for_(iterable: object, body: Block, orelse: Block, site: Site) -> Jump | None:
    """Runs a `for` statement, and returns the jump that leaves it, if any."""
    return _leave(_For(iterated(iterable), body, site).run(), orelse, site)


def _end_iteration(jump: Jump | None, site: Site) -> Jump | None:
    """Makes a `continue` an ordinary end of the body."""
    return jump and resume(jump, Exit.CONTINUE, nothing, site)


def _go_on_if(condition: Any) -> Jump | None:
    """Returns a jump that ends the loop unless `condition` holds."""
    if isinstance(condition, bool):
        return None if condition else _FINISHED
    code = jax.lax.select(condition, jnp.asarray(int(Exit.NEXT)), jnp.asarray(int(Exit.FINISHED)))
    return Jump(code, {Exit.NEXT: {}, Exit.FINISHED: {}})


def _repeat(
    condition: object, iteration: Block, site: Site, blocks: tuple[object, ...]
) -> Jump | None:
    """If `condition` holds, emits a `while` that runs `iteration` until that ends the loop."""

    def run() -> Jump | None:
        jump = RunTimeLoop(StagedStatement(site, blocks), iteration).repeat()
        return resume(jump, Exit.FINISHED, nothing, site)

    if isinstance(condition, bool):
        return run() if condition else None
    # The loop does not start unless the conditions around it hold, this one included.
    return branch(condition, run, nothing, site, blocks, self_guarded=True)


def _leave(jump: Jump | None, orelse: Block, site: Site) -> Jump | None:
    """Runs the loop's `else` unless it was left by a jump, and ends its `break`."""
    if jump is not None and orelse is not nothing and Exit.BREAK in jump.exits:
        # A `break` in `else` belongs to the next loop out, so this one needs another name.
        jump = resume(jump, Exit.BREAK, lambda: Jump.certain(Exit.LEFT), site)
        return resume(resume(jump, Exit.NEXT, orelse, site, [orelse]), Exit.LEFT, nothing, site)
    if orelse is nothing:
        return resume(jump, Exit.BREAK, nothing, site)
    return resume(jump, Exit.NEXT, orelse, site, [orelse])


def _contents(source: object) -> list[int]:
    """Returns the ids of the items of a list or a dict view, which the loop's body might change."""
    if isinstance(source, ValuesView | ItemsView):
        source = list(getattr(source, "mapping", {}).values())
    return list(map(id, source)) if isinstance(source, list) else []


class _For:
    """One execution of a `for` statement."""

    def __init__(self, iterable: object, body: Block, site: Site) -> None:
        self._iterable = iterable
        self._body = body
        self._site = site
        self._steps = steps_of(iterable)
        self._obstacle: str | None = None  # why the last attempt at a scan failed

    def run(self) -> Jump | None:
        """Runs the loop as a scan where it can, and in Python until an exit depends on a tracer."""
        steps = self._steps
        if steps is not None and is_traced(steps.length):
            return self._repeat(steps)
        over_arrays = steps is not None and bool(steps.arrays)
        emit_scan = self._try_scan(0) if over_arrays else None
        if emit_scan:
            return emit_scan()
        iterator = iter(as_python(self._iterable))
        for done, item in enumerate(iterator, 1):
            jump = self._iteration(item)
            if jump is not None:
                if Exit.NEXT not in jump.exits:
                    return jump
                rest = functools.partial(self._finish_at_run_time, iterator, done)
                blocks = [functools.partial(self._body, *sources_of(self._iterable))]
                return resume(jump, Exit.NEXT, rest, self._site, blocks)
            # The first iteration often settles the types, as with `best = None` or `total = 0`.
            emit_scan = self._try_scan(1) if over_arrays and done == 1 else None
            if emit_scan:
                return emit_scan()
        return None

    def _iteration(self, item: object) -> Jump | None:
        return _end_iteration(self._body(item), self._site)

    def _iteration_at(self, steps: Steps, position: Any, rows: Iterable[Any]) -> Jump | None:
        """Runs the body for a traced `position`, given that row of each of the arrays."""
        return self._iteration(steps.item(position, map(as_view, steps.arrays, rows)))

    def _repeat(self, steps: Steps) -> Jump | None:
        """Emits a `while` over `steps`, whose length is traced or endless."""

        def iteration(position: Any) -> Jump | None:
            rows = (jax.lax.dynamic_index_in_dim(a, position, keepdims=False) for a in steps.arrays)
            jump = self._iteration_at(steps, position, rows)
            if steps.length is None:
                return jump
            more = position + 1 < steps.length
            return resume(jump, Exit.NEXT, lambda: _go_on_if(more), self._site)

        return _repeat(
            steps.length is None or steps.length > 0, iteration, self._site, (self._body,)
        )

    def _try_scan(self, done: int, may_stop: bool = False) -> Block | None:
        """Returns a function that emits the iterations after the first `done` as a scan.

        Returns None if only unrolling keeps their meaning.
        """
        if self._steps is None:
            return None
        steps = self._steps
        if type(steps.length) is int and steps.length - done < 2:
            return None
        staged = StagedStatement(self._site, [self._body])
        if staged.snapshot.iterators:
            return None  # An attempt that advanced one could not be undone.
        iterations = steps.length - done if type(steps.length) is int else None
        may_unroll = iterations is not None and not (may_stop and iterations > _UNROLL_LIMIT)
        if staged.snapshot.unknown is not None and may_unroll:
            return None
        steps = steps.skip(done) if done else steps
        loop = RunTimeLoop(
            staged,
            lambda position, *rows: self._iteration_at(steps, position, rows),
            iterations,
            may_unroll,
        )
        failure = context.failure
        context.indexed_scans += steps.indexed
        try:
            loop.prepare_scan(steps, _UNROLL_LIMIT)
        except RecursionError:
            raise
        except Exception as error:
            # If the error is the user's own, unrolling meets it again.
            context.failure = failure
            self._obstacle = str(error)
            return None
        finally:
            context.indexed_scans -= steps.indexed
        return functools.partial(loop.scan, steps)

    def _finish_at_run_time(self, iterator: Iterator[object], done: int) -> Jump | None:
        """Runs the iterations after the first `done`, the last of which may have left the loop."""
        if not is_repeatable(self._iterable):
            raise fail(
                ValueError(
                    f"A traced condition may end {self._site}, so it cannot be known how far to "
                    "advance its iterator. Loop over a list, a `range` or an array."
                )
            )
        if self._steps is not None and self._steps.length is None:
            return self._repeat(self._steps.skip(done))
        emit_scan = self._try_scan(done, may_stop=True)
        if emit_scan:
            return emit_scan()
        items = list(itertools.islice(iterator, _UNROLL_LIMIT + 1))
        if len(items) > _UNROLL_LIMIT:
            reason = self._obstacle or "it is not over a `range` or an array"
            raise fail(
                ValueError(
                    f"A traced condition may end {self._site}, which has over {_UNROLL_LIMIT} "
                    "iterations left. That is too many to unroll, and it cannot be a scan: "
                    f"{reason}"
                )
            )
        jump = None
        sources = sources_of(self._iterable)
        before = [_contents(source) for source in sources]
        for item in items:
            iteration = functools.partial(self._iteration, item)
            blocks = [functools.partial(self._body, item)]
            jump = resume(jump, Exit.NEXT, iteration, self._site, blocks)
            if [_contents(source) for source in sources] != before:
                raise fail(
                    ValueError(
                        f"A traced condition may end {self._site}, which changes what it "
                        "iterates over. Loop over a copy, or over a `range` of its indices."
                    )
                )
        return jump
