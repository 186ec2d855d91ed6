"""A pure program of fixed shapes, and the executables that run it.

Equal programs share one executable, so running a cell again, or an edit that leaves the computation
alone, costs no compile. `Fingerprint` says which programs are equal.

Programs that differ only in scalar constants form a family. Suppose that `x * 0.1` is edited to
`x * 0.2`. That compiles once more, to an executable that takes the constant as an input, and so the
edit to `x * 0.3` compiles nothing.
"""

import contextlib
import functools
import hashlib
import itertools
import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from inspect import Parameter, Signature
from typing import Any, TypeVar

import jax

from .._base.bounded import Bounded
from .._base.config import config, on_change
from .._base.errors import FastPathMiss
from .._base.jax_types import AnyJaxpr, Aval
from .._base.modes import modes
from .._compat.jax.settings import Settings, current_settings
from .._disk.cache import earlier_notes
from .._disk.obstacles import is_one_of_several_hosts
from .._disk.trailers import EntryNote
from .._jaxprs.interpreter import Rule, bind, equations, evaluate
from .._objects.transfers import on_host
from .jit_parameters import JitParameters
from .passes.fingerprint import Fingerprint
from .passes.long_loops import StoppableProgram, has_converted_loop
from .passes.scalar_constants import evaluate_with_scalars
from .placement import Placements

# Each input adds to the cost of every call.
_MOST_CONSTANTS_AS_INPUTS = 64
# Dropping fewer unused inputs than this saves too little.
_FEWEST_INPUTS_DROPPED = 32
_Input = TypeVar("_Input")


class Executable:
    """A program wrapped in `jax.jit`, which compiles it at the first call.

    `varying` has the indices of the scalar constants that are inputs, after the program's own.
    """

    def __init__(self, program: "Program", varying: frozenset[int]) -> None:
        """Wraps the program for `jax.jit`, without the inputs that it does not use."""
        jaxpr = program.jaxpr
        settings = program.settings
        self.name = program.name
        self.scalars = program.fingerprint.scalars
        self.varying = varying
        places = [program.fingerprint.constants[index].place for index in sorted(varying)]
        taken = _inputs_taken(program)
        self.taken = taken
        """The positions of the program's inputs that the executable takes, or None for all."""

        def run(*inputs: object) -> tuple[Any, ...]:
            """What JAX traces: the program, with None for each input that is not taken."""
            # After a change of settings JAX traces `run` again, so fast paths need not test them.
            # On the full path, only the body itself can have changed them, as by an import.
            if modes.compiles is None and current_settings() is not settings:
                raise FastPathMiss
            if taken is not None:
                given = dict(zip(taken, inputs, strict=False))
                inputs = (*map(given.get, range(len(jaxpr.invars))), *inputs[len(taken) :])
            return tuple(evaluate_with_scalars(jaxpr, inputs, places))

        # JAX names a program's inputs after the parameters of the function.
        if len(program.input_names) == len(jaxpr.invars) and not varying and taken is None:
            with contextlib.suppress(ValueError):  # Such as a keyword for a name.
                named = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in program.input_names]
                vars(run)["__signature__"] = Signature(named)
        jit_parameters = program.jit_parameters
        if taken is not None:
            jit_parameters = jit_parameters._replace(
                donated=tuple(map(taken.index, jit_parameters.donated))
            )
        self.jitted = jit_parameters.jit(run, self.name, len(varying))
        self.is_stoppable = has_converted_loop(jaxpr) and not is_one_of_several_hosts()
        if self.is_stoppable:
            shardings = jit_parameters.out_shardings and (*jit_parameters.out_shardings, None)
            longer = jit_parameters._replace(out_shardings=shardings)
            self.jitted = StoppableProgram(
                run,
                lambda form, extra: longer.jit(form, self.name, len(varying) + extra),
                may_repeat=not (jaxpr.effects or jit_parameters.donated),
            )

    def operands(self, inputs: Sequence[_Input], constants: Sequence[_Input]) -> list[_Input]:
        """The arguments of `jitted`, from the program's inputs and its varying constants."""
        return [
            *(inputs if self.taken is None else map(inputs.__getitem__, self.taken)),
            *constants,
        ]

    def differences(self, scalars: Sequence[bytes]) -> frozenset[int]:
        """The indices at which `scalars` differs from the constants that it was built with."""
        pairs = enumerate(zip(self.scalars, scalars, strict=True))
        return frozenset(index for index, (mine, theirs) in pairs if mine != theirs)


def _inputs_taken(program: "Program") -> list[int] | None:
    """The positions of the inputs that are used, if many are not. Otherwise None.

    JAX drops unused inputs too, but only after it has spent time on typing and tracing each.
    """
    jaxpr = program.jaxpr
    jit_parameters = program.jit_parameters
    if jit_parameters.in_shardings or jit_parameters.for_xla:
        return None
    if len(jaxpr.invars) < _FEWEST_INPUTS_DROPPED:
        return None
    atoms = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
    used = set(map(id, atoms)).union(id(jaxpr.invars[at]) for at in jit_parameters.donated)
    taken = [position for position, variable in enumerate(jaxpr.invars) if id(variable) in used]
    is_worth_it = taken and len(jaxpr.invars) - len(taken) >= _FEWEST_INPUTS_DROPPED
    return taken if is_worth_it else None


class SharedExecutables:
    """The most recently wanted executables, by what they compute."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._families: dict[Hashable, list[Executable]] = {}
        self._recent: Bounded[Executable, Hashable] = Bounded()
        """The recently used executables, each with the key of its family."""
        self._dropped: Bounded[int, None] = Bounded()
        """The hashes of the keys of dropped families, to explain a compile."""

    def executable_for(self, program: "Program") -> Executable:
        """Finds or makes an executable for `program`.

        If earlier programs differ from it only in constants, the executable takes those as inputs.
        """
        fingerprint = program.fingerprint
        obstacle = _obstacle_to_sharing(program)
        if obstacle:
            program.not_reused = obstacle
            return Executable(program, frozenset())
        key = (
            fingerprint.shape,
            fingerprint.fixed,
            len(fingerprint.scalars),
            program.settings,
            program.jit_parameters,
        )
        with self._lock:
            fixed = program.fixed_constants
            scalars = fingerprint.scalars
            relatives = self._families.setdefault(key, [])
            family = [e for e in relatives if e.differences(scalars) & fixed <= e.varying]
            if family and not fingerprint.is_only_jax:
                program.not_reused = "it has a primitive that is not JAX's own"
                return Executable(program, frozenset())
            varying = frozenset[int]() if family else _varying_on_disk(program)
            for executable in family:
                varying = executable.varying | executable.differences(scalars)
                if varying == executable.varying:
                    self._recent.move_to_end(executable)
                    program.not_reused = "its executable has yet to run with inputs placed as these"
                    return executable
            if family:
                program.not_reused = "a float constant changed, and is an input from now on"
            elif not relatives and hash(key) in self._dropped:
                program.not_reused = "its executable was cleared, or dropped to make room"
            if len(family) > 1 and len(scalars) - len(fixed) <= _MOST_CONSTANTS_AS_INPUTS:
                varying |= frozenset(range(len(scalars))) - fixed  # Any of them may be next.
            executable = Executable(program, varying)
            relatives.append(executable)
            self._recent[executable] = key
            self.trim()
            return executable

    def trim(self) -> None:
        with self._lock:
            for evicted in self._recent.trim(config.max_shared_executables):
                self._leave_family(*evicted)

    def discard(self, executable: Executable) -> None:
        with self._lock:
            if executable in self._recent:
                self._leave_family(executable, self._recent.pop(executable))

    def _leave_family(self, executable: Executable, key: Hashable) -> None:
        self._families[key].remove(executable)
        if not self._families[key]:
            del self._families[key]
            self._dropped.put(hash(key), None, config.max_events)


def _varying_on_disk(program: "Program") -> frozenset[int]:
    """Chooses the constants to make inputs, from the notes that earlier processes left on disk.

    If an executable on disk can serve the program, these are the ones that it takes. If one differs
    in other constants, those become inputs too, as they would have in that process.
    """
    notes = earlier_notes(program.name) if program.fingerprint.scalars else []
    scalars = [value.hex() for value in program.fingerprint.scalars] if notes else []
    serving = []
    widened = []
    for note in notes:
        if note.family != program.family or len(note.floats) != len(scalars):
            continue
        varying = frozenset(note.varying)
        changed = {index for index, old in enumerate(note.floats) if old != scalars[index]}
        if changed <= varying:
            serving.append(varying)
        elif changed & program.fixed_constants <= varying:
            widened.append(varying | changed)
    if serving:
        return min(serving, key=len)
    return widened[0] if widened and len(widened[0]) <= _MOST_CONSTANTS_AS_INPUTS else frozenset()


def _obstacle_to_sharing(program: "Program") -> str | None:
    if not config.max_shared_executables:
        return "`config.max_shared_executables` is 0"
    if program.wastes_a_donation():
        return "it cannot use an array that is donated to it"
    return program.fingerprint.obstacle


shared_executables = SharedExecutables()
on_change["max_shared_executables"] = shared_executables.trim


class Program:
    """A pure jaxpr of fixed shapes, ready to compile. Its first inputs are `consts`."""

    def __init__(
        self,
        name: str,
        jaxpr: AnyJaxpr,
        consts: Sequence[object],
        settings: Settings,
        jit_parameters: JitParameters,
        hoists_integers: bool = False,
    ) -> None:
        self._hoists_integers = hoists_integers
        self.name = name
        self.jaxpr = jaxpr
        self.consts = tuple(consts)
        self.settings = settings
        self.jit_parameters = jit_parameters
        self.input_names: Sequence[str] = ()
        """The names of the inputs, for JAX's messages about a stage object's arguments."""
        self.not_reused: str | None = None
        """Why no earlier executable serves the program, unless it is simply new."""
        self.without_prints: jax.stages.Wrapped | None = None
        """The jitted form of the program that `check_numerics` runs."""
        self.last_placement: Placements | None = None
        """Where the inputs were when the program last compiled."""

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.jaxpr)

    @property
    def fixed_constants(self) -> frozenset[int]:
        """The constants that may not become inputs. XLA can make much of knowing an integer."""
        if is_one_of_several_hosts():  # One host may have met a value that the others have not.
            return frozenset(range(len(self.fingerprint.scalars)))
        return frozenset() if self._hoists_integers else self.fingerprint.integers

    def jit_with(self, rule: Rule) -> Any:
        """A new `jax.jit` that evaluates the program by `rule`, and donates nothing."""
        jaxpr = self.jaxpr
        jit_parameters = self.jit_parameters._replace(donated=())
        return jit_parameters.jit(
            lambda *inputs: tuple(evaluate(jaxpr, (), inputs, rule)), self.name
        )

    @functools.cached_property
    def traceable(self) -> Any:
        """The jitted program for calls under a trace or a transformation.

        It is never shared, since programs that compute the same may differ in their derivatives.
        """
        return self.jit_with(bind)

    @functools.cached_property
    def executable(self) -> Executable:
        """The executable for calls on real arrays, which other programs may share."""
        return shared_executables.executable_for(self)

    @functools.cached_property
    def constants(self) -> tuple[jax.Array, ...]:
        """This program's values for the constants that its executable takes as inputs."""
        literals = [self.fingerprint.constants[i].literal for i in sorted(self.executable.varying)]
        values = [on_host(literal.val).astype(literal.aval.dtype) for literal in literals]
        return tuple(
            jax.device_put(value.item() if _is_python_number(literal.aval) else value)
            for literal, value in zip(literals, values, strict=True)
        )

    @functools.cached_property
    def family(self) -> str:
        """A digest of the program that is the same in each process. It is only a coarse hint."""
        parts = [
            (e.primitive.name, [str(v.aval) for v in e.outvars]) for e in equations(self.jaxpr)
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def disk_note(self) -> EntryNote | None:
        """What to store beside the executable on disk, for `_varying_on_disk` to read."""
        executable = vars(self).get("executable")
        if executable is None:
            return None
        scalars = tuple(value.hex() for value in executable.scalars)
        return EntryNote(jax.__version__, self.family, scalars, tuple(sorted(executable.varying)))

    def wastes_a_donation(self) -> bool:
        """Whether no output could take a donated input's place. JAX says so only as it compiles."""
        donated = (self.jaxpr.invars[position].aval for position in self.jit_parameters.donated)
        outputs = (atom.aval for atom in self.jaxpr.outvars if self.jit_parameters.donated)
        given, needed = (Counter((a.size, a.dtype) for a in avals) for avals in (donated, outputs))
        return bool(given - needed)

    def stop_sharing(self) -> None:
        """Keeps later programs from reusing this one's executable, if it has one."""
        if "executable" in vars(self):
            shared_executables.discard(self.executable)


def _is_python_number(aval: Aval) -> bool:
    return bool(aval.weak_type and aval.dtype in map(jax.dtypes.canonicalize_dtype, (float, int)))
