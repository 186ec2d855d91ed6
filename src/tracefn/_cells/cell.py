"""A run cell: one owner, with one name, XLA switch and budget, for all its regions."""

import ast
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from types import CodeType
from typing import NoReturn

from .._api.function import Function
from .._base.events import Cause, Redefinition
from .._base.options import Options, parameter_of
from .._dispatch.trace_cache import TraceCache
from .._objects.source_lines import stack
from .context import Context, Part
from .edits import Literals
from .functions import SplitFunction, reaches_a_loop, split_function
from .regions.code import RegionCode
from .regions.region import Counts, Region, most_of, must_run_plainly
from .regions.values import may_lead_to_jax, users_function
from .syntax.names import COMPREHENSIONS, bound_names
from .syntax.scope import Scope
from .top_level import TopLevel, compile_plainly

Follow = Callable[[CodeType, bool], contextlib.AbstractContextManager[None]]
"""A context around the run of some code, given whether rewritten code runs in its place."""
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


class Cell(Function):
    """One text of a run cell. It is a Function only to the commands, which show its regions."""

    def __init__(
        self, statements: Sequence[ast.stmt], scope: Scope, options: Options, settings: CellSettings
    ) -> None:
        super().__init__(lambda: None, spelling=options.spelling, **options.changed())
        self.__setstate__(settings.name or _first_assigned(statements))
        self._definition.checks_numerics = settings.checks_numerics
        self.log = self._definition.log
        self.log.defined_as = object()
        self.log.wrapper = "" if settings.name else "cell"
        self.statements = statements
        self.scope = scope
        self.settings = settings
        self.is_automatic = settings.is_automatic
        self.runs = 0
        self._written = options
        """The options on the magic's line, without any fix."""
        self.regions: dict[Hashable, Region] = {}
        self.parts: list[Part] = []
        self._literals = Literals(statements, None)
        self._spare: dict[Hashable, Region] = {}
        """The regions of the cell's earlier text, by what they compute."""
        self._origin: Cause | None = None
        self._functions: dict[tuple[int, bool], tuple[CodeType, SplitFunction | None]] = {}
        self._top_levels: dict[Hashable, TopLevel | None] = {}

    def _call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> NoReturn:
        raise TypeError(
            f"`{self.__name__}` names a run cell, which cannot be called. Run the cell."
        )

    @property
    def options(self) -> Options:
        return self._definition.options

    @property
    def description(self) -> str:
        """How a message speaks of it. A bare automatic name would read as the user's variable."""
        return self.settings.name or f"the cell `{self.__name__}`"

    @property
    def edited(self) -> Collection[ast.AST]:
        return self._literals.edited

    @property
    def counts(self) -> Counts:
        return most_of(region.counts for region in self.regions.values())

    @property
    def tracing_count(self) -> int:
        return self.counts.traces

    @property
    def compile_count(self) -> int:
        return self.counts.compiles

    def _caches(self) -> list[TraceCache]:
        return [self._cache, *(region.function._cache for region in self.regions.values())]

    # Edits and fixes.

    def take_over(self, earlier: "Cell", is_the_same_cell: bool) -> None:
        """Goes on from an earlier text: with its XLA switch, its fix, and the regions that fit."""
        if earlier._written.jit_compile == self._written.jit_compile:
            self.jit_compile = earlier.jit_compile
        if (fixed := earlier.log.applied_fix) is not None:
            pad = self.options.pad or fixed.pad
            roll_loops = self.options.roll_loops or fixed.roll_loops
            self.apply(dataclasses.replace(self.options, pad=pad, roll_loops=roll_loops))
        if self.runs:
            return
        self._literals = Literals(self.statements, earlier._literals)
        is_alike = earlier.options == self.options and earlier.settings == self.settings
        if is_alike:
            self._spare = {region.code.key(): region for region in earlier.regions.values()}
            earlier.forget()
        if is_the_same_cell:
            self.log.defined_as = earlier.log.defined_as
            how = Redefinition.EDITED if is_alike else Redefinition.OTHER_OPTIONS
            self._origin = Cause("function_redefined", "", "its definition", how)

    def apply(self, options: Options) -> None:
        """Applies a fix, which holds for all regions."""
        if options != self.options:
            self._definition.change_options(options, "a fix was applied")
            self._origin = Cause("cache_cleared", after="a fix was applied")
            self.forget()
        self.log.applied_fix = options

    def forget(self) -> None:
        """Drops the regions, and all that was decided about them."""
        self.regions = {}
        for part in self.parts:
            part.forget()

    # For its parts.

    def add(self, part: Part) -> None:
        self.parts.append(part)

    def region_for(self, place: Hashable, code: RegionCode) -> Region:
        key = code.key()
        if (place, key) not in self.regions:
            region = self._spare.pop(key, None) or self._new_region(code)
            region.use_for(code, self._passed_numbers(code))
            region.start_counting()
            region.function.jit_compile = self.jit_compile
            region.log.cell = self.log
            self.regions[place, key] = region
        return self.regions[place, key]

    def _new_region(self, code: RegionCode) -> Region:
        donated = [name for name in self.options.donate_argnames if name in code.replaced]
        options = dataclasses.replace(
            self.options, autograph=code.is_loop, dynamic=(), donate_argnames=tuple(donated)
        )
        region = Region(code, options, self.settings.checks_numerics)
        region.definition.lineage.origin = self._origin
        return region

    def _passed_numbers(self, code: RegionCode) -> list[str]:
        """The parameters and paths whose numbers the user has asked to be inputs."""
        if self.settings.passes_numbers:
            return [name for name in code.parameters if name not in self.settings.static]
        return [path for path in self.options.dynamic if parameter_of(path) in code.parameters]

    def split(self, callee: object, arguments: list[object], in_loop: bool) -> SplitFunction | None:
        function = users_function(callee)
        if function is None or not may_lead_to_jax([callee, *arguments]):
            return None
        if not (in_loop or reaches_a_loop([callee, *arguments])):
            return None
        code = function.__code__
        place = code.co_filename, code.co_firstlineno, code.co_name
        # A split function takes more frames, so a recursive one could run out of them.
        for frame in stack():
            if (
                frame.f_code.co_filename,
                frame.f_code.co_firstlineno,
                frame.f_code.co_name,
            ) == place:
                return None
        if (id(code), in_loop) not in self._functions:
            self._functions[id(code), in_loop] = code, split_function(function, self, in_loop)
        return self._functions[id(code), in_loop][1]

    # Running.

    def start_run(self) -> None:
        self.runs += 1
        for part in (*self.parts, *self.regions.values()):
            part.start_run()

    def end_run(self) -> None:
        self._spare = {}

    def drop_outdated(self) -> None:
        for cache in self._caches():
            cache.drop_outdated()

    def may_gain(self, statements: Sequence[ast.stmt], shown: ast.expr | None) -> bool:
        """Whether some top-level statements may do array work that would become a region."""
        namespace = self.scope.namespace
        nodes = [part for top in filter(None, [*statements, shown]) for part in ast.walk(top)]
        values = [namespace.get(node.id) for node in nodes if isinstance(node, ast.Name)]
        if must_run_plainly():
            return False
        if self.is_automatic and not any(isinstance(node, _LOOPS) for node in nodes):
            return reaches_a_loop(values) and may_lead_to_jax(values)
        return any(isinstance(node, _IMPORTS) for node in nodes) or may_lead_to_jax(values)

    def run(self, statements: Sequence[ast.stmt], shown: ast.expr | None, follow: Follow) -> object:
        """Runs some top-level statements, and gives the value of the expression `shown`."""
        flags = self.settings.future_flags
        codes = compile_plainly(statements, shown, self.scope, flags)
        rewritten = self._rewritten(statements, shown) if self.may_gain(statements, shown) else None
        value = None
        with contextlib.ExitStack() as stack:
            for code in codes:
                stack.enter_context(follow(code, rewritten is not None))
                value = None if rewritten else eval(code, self.scope.namespace)
            return rewritten.run() if rewritten else value

    def _rewritten(self, statements: Sequence[ast.stmt], shown: ast.expr | None) -> TopLevel | None:
        key = *statements, shown
        if key not in self._top_levels:
            context = Context(self, self.scope, compiles=not self.is_automatic)
            try:
                self._top_levels[key] = TopLevel(
                    statements, shown, context, self.settings.future_flags
                )
            except (RecursionError, SyntaxError):  # It is nested up to one of Python's limits.
                self._top_levels[key] = None
        return self._top_levels[key]


def _first_assigned(statements: Sequence[ast.stmt]) -> str:
    definitions = (ast.FunctionDef, ast.ClassDef, *_IMPORTS)
    others = (statement for statement in statements if not isinstance(statement, definitions))
    return next((name for statement in others for name in bound_names(statement)), "cell")
