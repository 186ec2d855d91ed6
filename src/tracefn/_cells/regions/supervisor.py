"""The hooks through which a region's Function holds each trace to what the plain code would do.

The Function calls `admit` before a trace, runs it inside `watching`, and shows the result to
`accept`. If any of them raises, the Function undoes all that the trace has changed. The supervisor
also keeps what the region's traces have learnt: the host's steps, and which numbers are inputs.
"""

import ast
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence

import jax

from ..._autograph.rewriting.source import parameters
from ..._base.errors import Stop
from ..._base.events import Cause
from ..._compat.jax.settings import current_settings
from ..._execution.runner import Runner
from ..._guards.guards import Guards
from ..._objects.storage.snapshots import Change
from ..._objects.trees import flatten
from ..._signatures.binding import Argument
from ..._signatures.calls import Call
from ..._tracing.effects import FlaxWrites, Store
from ..syntax.nodes import tuple_of
from .code import SUPERVISOR, RegionCode
from .errors import (
    ONE_OPERATION,
    GraphBreak,
    NeedsValue,
    NothingToGain,
    ReadsAssignedName,
)
from .host_values import (
    NUMBERS,
    HostProgram,
)
from .sandbox import EQUATIONS_IF_UNROLLED, UNROLLED_LOOP
from .trace import RegionTrace, TraceFailure

# XLA's compile time grows faster than a program's length.
_EQUATIONS = 20_000


class _ValueNeeded(TypeError):
    """`NeedsValue` as an ordinary error, after which the Function retries with fewer inputs."""


class RegionSupervisor:
    """The `Supervisor` of one region. The region's statements call `start` and `result`."""

    def __init__(
        self,
        code: RegionCode,
        unrolls: bool,
        admit: Callable[[Call, Sequence[Cause]], Sequence[Cause]],
    ) -> None:
        """Compiles the region's statements into `body`. With `unrolls`, long loops are allowed."""
        self.code = code
        self.admit = admit
        self._unrolls = unrolls
        arguments = parameters(code.parameters, {})
        arguments.kwarg = ast.arg("_computed")  # The values of the host's steps.
        statements = [*code.statements, ast.Return(tuple_of(code.results))]
        constants = {**code.constants, SUPERVISOR: self}
        self.body = code.scope.compile_apart(arguments, statements, constants)
        self.program = HostProgram(len(code.parameters))
        self.dynamic: set[str] = set()
        """The parameters and paths whose Python numbers are inputs, unless they are `static`."""
        self.static: set[str] = set()
        """The paths of the numbers that have to be constants, since a trace needed their values."""
        self.varying: set[str] = set()
        """The parameters that are inputs if they are numbers, since a loop assigns them."""
        self.failure: TraceFailure | None = None
        """What the latest trace failed at, if it did."""
        self._trace: RegionTrace | None = None
        self._has_unrolled = False

    def dynamic_paths(self, arguments: Sequence[Argument]) -> Collection[str]:
        """The paths of the Python numbers that are inputs. Any other number is a constant."""
        paths = []
        for name, value, *_ in arguments:
            if name in self.code.carried or name in self.program.inputs:
                if type(value) in NUMBERS:
                    paths.append(name)
            elif type(value) in NUMBERS and name in self.varying:
                if name not in self.static:
                    paths.append(name)
            elif self.dynamic and not self.code.is_loop:
                leaves, structure = flatten(value, name)
                for leaf, position in zip(leaves, structure.leaf_positions, strict=True):
                    path = structure.paths[position]
                    is_wanted = not self.dynamic.isdisjoint((name, path))
                    if type(leaf) in NUMBERS and is_wanted and path not in self.static:
                        paths.append(path)
        return paths

    @contextlib.contextmanager
    def watching(self, call: Call, guards: Guards) -> Iterator[None]:
        """A context around one trace, which turns a `Stop` into an error for the region."""
        trace = RegionTrace(
            self.code, self.body.__code__, self.program, call, guards, self._unrolls
        )
        self._trace = trace
        try:
            with trace.sandbox.watching():
                trace.require_whole_copies()
                yield
        except Stop as stop:
            stop.__traceback__ = None  # Its frames are in a cycle, and hold the trace's constants.
            if isinstance(stop, NeedsValue):
                raise _ValueNeeded(str(stop)) from None
            is_early = isinstance(stop, ReadsAssignedName)
            raise GraphBreak(str(stop), trace.position, can_start_a_span=is_early) from None
        finally:
            self.failure = trace.failure
            self._has_unrolled = trace.sandbox.has_unrolled
            self._trace = None
            del trace.sandbox  # A cycle would keep the call's arguments until it is collected.

    def wrap(self, body: Callable[..., object]) -> Callable[..., object]:
        assert self._trace is not None
        return functools.partial(self._trace.run, body)

    def start(self, position: int, *operands: object) -> None:
        """Called by the region's statements before each operation."""
        assert self._trace is not None
        self._trace.start(position, operands)

    def result(self, value: object) -> object:
        """Called by the region's statements with each value that could be a function."""
        assert self._trace is not None
        return self._trace.checked(value)

    def accept(self, runner: Runner, changes: Sequence[Change]) -> None:
        """Raises unless the trace is pure, apart from its updates of Flax's and our Variables."""
        effects = [effect for effect in runner.trace.effects if not isinstance(effect, FlaxWrites)]
        for change in [*changes, *effects]:
            if isinstance(change, Change | Store):
                raise GraphBreak(f"it changes `{change.place}`")
        for impurity in runner.rerun_reasons.candidates:
            raise GraphBreak(f"it {impurity.action}")
        if effects or runner.guards.invalidated_by:
            raise GraphBreak("it changes an object")
        if current_settings() != runner.trace.signature.settings:
            raise GraphBreak("it changes one of JAX's settings")
        if runner.guards.dependencies.assumptions.files:
            raise GraphBreak("it reads a file")
        if runner.has_callbacks or runner.pure.jaxpr.effects:
            raise GraphBreak("it has a callback, or another of JAX's effects")
        size = len(runner.trace.jaxpr.eqns)
        limit = EQUATIONS_IF_UNROLLED if self._has_unrolled else _EQUATIONS
        if size > limit and not self._unrolls:
            raise GraphBreak(UNROLLED_LOOP)
        if not size:
            raise NothingToGain("it computes nothing with JAX")
        if size == 1 and self.code.is_one_operation:
            raise NothingToGain(ONE_OPERATION)


def reason_for(error: Exception) -> str:
    """The reason to show for an operation that raised `error` while it was traced."""
    if isinstance(error, _ValueNeeded):
        return str(error)
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return "it needs an array's value"
    return f"it cannot be traced ({type(error).__name__})"
