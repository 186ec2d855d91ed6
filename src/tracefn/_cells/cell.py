"""A run cell: one owner, with one name, XLA switch and budget, for all its regions.

The extension keeps a `Cell` for each text that has run. For each run it calls `start_run`, then
`run` (under `%tracefn auto`, once for each statement), then `end_run`. When the user edits the
text, the new `Cell` takes over from the old one, and so keeps the regions that the edit left alone.
"""

import ast
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from types import CodeType

import jax

from .._base.config import config
from .._base.events import Cause, Redefinition
from .._base.modes import XlaSwitch
from .._base.options import Options, parameter_of
from .._compat.frames import stack
from .._record.event_log import EventLog
from .._record.storms import CallHistory
from .context import CellPart, PartContext
from .edits import edited_literals
from .functions import SplitFunction, reaches_a_loop, split_function
from .regions.code import RegionCode
from .regions.region import Counts, Region, most_of, must_run_plainly
from .regions.values import may_lead_to_jax, users_function
from .syntax.names import COMPREHENSIONS, bound_names
from .syntax.scope import SourceScope
from .top_level import TopLevel, compile_parts

Follow = Callable[[CodeType, bool], contextlib.AbstractContextManager[None]]
"""Makes a context around the run of some code. The flag says that rewritten code runs instead."""
_LOOPS = (ast.For, ast.While, *COMPREHENSIONS)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclasses.dataclass(frozen=True)
class CellSettings:
    """What the line of the magic asks for, besides a Function's options."""

    name: str | None = None
    checks_numerics: bool = False
    passes_numbers: bool = False
    """Whether all numbers are inputs from the first trace, but for the `static` ones."""
    static: Collection[str] = ()
    is_automatic: bool = False
    """Whether `%tracefn auto` runs it, so that only its loops get regions."""
    future_flags: int = 0
    """The compiler flags of the `__future__` imports that are in force in the shell."""


class Cell:
    """One text of a run cell, with the regions that its runs have made."""

    def __init__(
        self,
        statements: Sequence[ast.stmt],
        scope: SourceScope,
        options: Options,
        settings: CellSettings,
    ) -> None:
        """Sets up a cell that has not run yet, with an event log and an XLA switch of its own."""
        self.name = settings.name or _first_assigned(statements)
        self.statements = statements
        self.scope = scope
        self.options = options
        self.settings = settings
        self.is_automatic = settings.is_automatic
        self.log = EventLog(self.name, options, CallHistory(), is_private=False)
        """The owner, in the record, of all that the regions trace and compile."""
        self.log.defined_as = object()
        self.log.wrapper = "" if settings.name else "cell"
        self.runs = 0
        self.regions: dict[Hashable, Region] = {}
        """The regions, by where each begins and what it computes."""
        self.parts: list[CellPart] = []
        """The blocks and loops of the cell, and of the functions that it has split."""
        self.edited: Collection[ast.AST] = ()
        """The number literals that the user has changed between runs."""
        self._written_options = options
        """The options on the magic's line, without any fix."""
        self._switch = XlaSwitch(options.jit_compile and config.jit_compile)
        self._earlier_regions: dict[Hashable, Region] = {}
        """The regions of the cell's earlier text, by what they compute."""
        self._first_cause: Cause | None = None
        """The cause to record for a new region's first trace, after an edit or a fix."""
        self._functions: dict[tuple[int, bool], tuple[CodeType, SplitFunction | None]] = {}
        """By the id of a function's code and `in_loop`: that code, and its split copy."""
        self._top_levels: dict[Hashable, TopLevel | None] = {}
        """The rewritten form of each group of statements that `run` has been given."""

    @property
    def description(self) -> str:
        """How messages refer to the cell. A bare automatic name would read as a variable."""
        return self.settings.name or f"the cell `{self.name}`"

    @property
    def counts(self) -> Counts:
        return most_of(region.counts for region in self.regions.values())

    @property
    def jit_compile(self) -> bool:
        return self._switch.on

    @jit_compile.setter
    def jit_compile(self, on: bool) -> None:
        self._switch.on = on
        for region in self.regions.values():
            region.function.jit_compile = on

    # Edits and fixes.

    def take_over(self, earlier: "Cell", is_the_same_cell: bool) -> None:
        """Goes on from an earlier text of the cell: with its XLA switch, its fix and its regions.

        `is_the_same_cell` says that this is known to be an edit, and not just guessed from similar
        text.
        """
        if earlier._written_options.jit_compile == self._written_options.jit_compile:
            self.jit_compile = earlier.jit_compile
        if earlier.log.applied_fix is not None:
            self.apply(earlier.log.applied_fix)
        if self.runs:
            return
        self.edited = edited_literals(self.statements, earlier.statements, earlier.edited)
        is_alike = earlier.options == self.options and earlier.settings == self.settings
        if is_alike:
            self._earlier_regions = {
                region.code.key(): region for region in earlier.regions.values()
            }
        if is_the_same_cell:
            self.log.defined_as = earlier.log.defined_as
            how = Redefinition.EDITED if is_alike else Redefinition.OTHER_OPTIONS
            self._first_cause = Cause("function_redefined", "", "its definition", how)

    def apply(self, fixed: Options) -> None:
        """Gives all the regions what a fix has added to the options of one."""
        pad = self.options.pad or fixed.pad
        roll_loops = self.options.roll_loops or fixed.roll_loops
        options = dataclasses.replace(self.options, pad=pad, roll_loops=roll_loops)
        if options != self.options:
            self.options = self.log.options = self.log.applied_fix = options
            self._first_cause = Cause("cache_cleared", after="a fix was applied")
            self.forget()

    def forget(self) -> None:
        """Drops the regions, and all that was decided about them."""
        self.regions = {}
        for part in self.parts:
            part.forget()

    # What its parts ask for.

    def region_for(self, place: Hashable, code: RegionCode) -> Region:
        """Returns the region for `code` at one place in the cell, and makes it if there is none."""
        key = code.key()
        if (place, key) not in self.regions:
            earlier = self._earlier_regions.pop(key, None)
            self.regions[place, key] = earlier or self._new_region(code)
        region = self.regions[place, key]
        if region.log.cell is not self.log:  # It is new, or another text of the cell ran it last.
            region.log.cell = self.log
            region.use_for(code, self._passed_numbers(code))
            region.function.jit_compile = self.jit_compile
        return region

    def _new_region(self, code: RegionCode) -> Region:
        """Makes a region, which takes the arrays that the cell assigns as inputs from the start."""
        donated = [name for name in self.options.donate_argnames if name in code.replaced]
        options = dataclasses.replace(
            self.options, autograph=code.is_loop, dynamic=(), donate_argnames=tuple(donated)
        )
        region = Region(code, options, self.settings.checks_numerics)
        namespace = code.scope.namespace
        assigned = (name for statement in self.statements for name in bound_names(statement))
        arrays = [name for name in assigned if isinstance(namespace.get(name), jax.Array)]
        region.expect_to_change(arrays)
        region.definition.lineage.origin = self._first_cause
        return region

    def _passed_numbers(self, code: RegionCode) -> list[str]:
        """The parameters and paths whose numbers the user has asked to be inputs."""
        if self.settings.passes_numbers:
            return [name for name in code.parameters if name not in self.settings.static]
        return [path for path in self.options.dynamic if parameter_of(path) in code.parameters]

    def split(self, callee: object, arguments: list[object], in_loop: bool) -> SplitFunction | None:
        """Returns the split copy of a user's function, if a call of it may gain from regions.

        That takes a loop, around the call or beneath it.
        """
        function = users_function(callee)
        if function is None or not may_lead_to_jax([callee, *arguments]):
            return None
        if not (in_loop or reaches_a_loop([callee, *arguments])):
            return None
        code = function.__code__
        # A split function takes more frames, so a recursive one could run out of them.
        if any(_definition_of(frame.f_code) == _definition_of(code) for frame in stack()):
            return None
        if (id(code), in_loop) not in self._functions:
            self._functions[id(code), in_loop] = code, split_function(function, self, in_loop)
        return self._functions[id(code), in_loop][1]

    # Running.

    def start_run(self) -> None:
        self.runs += 1
        for part in self.parts:
            part.start_run()
        for region in self.regions.values():
            region.start_run()

    def end_run(self) -> None:
        """Drops the regions that served no call, such as those of a first guess."""
        self._earlier_regions = {}
        self.regions = {key: region for key, region in self.regions.items() if region.counts.calls}

    def drop_outdated(self) -> None:
        """Drops the traces whose guards have failed, so that they keep no old array alive."""
        for region in self.regions.values():
            region.function._cache.drop_outdated()

    def may_gain(self, statements: Sequence[ast.stmt], shown: ast.expr | None) -> bool:
        """Whether some top-level statements may do array work that would become a region."""
        if must_run_plainly():
            return False
        nodes = [part for top in filter(None, [*statements, shown]) for part in ast.walk(top)]
        values = [self.scope.namespace.get(node.id) for node in nodes if isinstance(node, ast.Name)]
        if self.is_automatic and not any(isinstance(node, _LOOPS) for node in nodes):
            return reaches_a_loop(values) and may_lead_to_jax(values)
        # What an import will bind is not known yet.
        return any(isinstance(node, _IMPORTS) for node in nodes) or may_lead_to_jax(values)

    def run(self, statements: Sequence[ast.stmt], shown: ast.expr | None, follow: Follow) -> object:
        """Runs some top-level statements, and returns the value of the expression `shown`."""
        flags = self.settings.future_flags
        codes = compile_parts(statements, shown, self.scope, flags)
        rewritten = self._rewritten(statements, shown) if self.may_gain(statements, shown) else None
        value = None
        with contextlib.ExitStack() as following:
            for code in codes:
                following.enter_context(follow(code, rewritten is not None))
                if rewritten is None:
                    value = eval(code, self.scope.namespace)
            return rewritten.run() if rewritten else value

    def _rewritten(self, statements: Sequence[ast.stmt], shown: ast.expr | None) -> TopLevel | None:
        """The rewritten form of some statements, or None if Python cannot compile that."""
        key = *statements, shown
        if key not in self._top_levels:
            context = PartContext(self, self.scope, makes_regions=not self.is_automatic)
            try:
                self._top_levels[key] = TopLevel(
                    statements, shown, context, self.settings.future_flags
                )
            except (RecursionError, SyntaxError):  # It is nested up to one of Python's limits.
                self._top_levels[key] = None
        return self._top_levels[key]


def _definition_of(code: CodeType) -> tuple[str, int, str]:
    """What a function's code has in common with that of its split copy."""
    return code.co_filename, code.co_firstlineno, code.co_name


def _first_assigned(statements: Sequence[ast.stmt]) -> str:
    """The cell's default name: the first variable that it assigns."""
    definitions = (ast.FunctionDef, ast.ClassDef, *_IMPORTS)
    others = (statement for statement in statements if not isinstance(statement, definitions))
    return next((name for statement in others for name in bound_names(statement)), "cell")
