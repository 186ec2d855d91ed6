"""The callable that `load` returns, which picks a saved trace for each call and runs it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from .._base.describe import count
from .._base.modes import modes
from .._guards.guarded import Guarded
from .._objects.source.tracebacks import ends_at_users_line
from .._objects.trees import flatten
from .._objects.wide_numbers import wrapping_int
from .._signatures.binding import Binder
from .._signatures.signature import build_specs
from .._signatures.specs import ArraySpec, VariableSpec
from .._state.checks import Failure
from .._state.variable import Variable
from .._state.write_back import Updates
from .._tracing.effects import apply_effects, checks_and_writes
from .._tracing.recipes import CallValues
from .matching import CallMatch, DoesNotFit, SizesDoNotFit
from .sizes import size_value
from .trees import build
from .values import decode_dtype

_SIGNATURES_LISTED = 20


class LoadedTrace(NamedTuple):
    """One saved trace: its entry in the manifest, and its program."""

    entry: Mapping[str, Any]
    run: Callable[..., Sequence[Any]]
    used: Collection[int]
    """The positions of the operands that the program uses."""


class LoadedSignature(NamedTuple):
    """One saved signature, with the traces that serve it."""

    text: str
    specs: Sequence[Mapping[str, Any]]
    variables: Sequence[Variable]
    traces: Sequence[LoadedTrace]


class LoadedFunction(Guarded):
    """A saved Function or ConcreteFunction. It has no body, so it never traces."""

    def __init__(
        self,
        name: str,
        parameters: inspect.Signature,
        signatures: Sequence[LoadedSignature],
        stored: Callable[[Mapping[str, int]], object],
    ) -> None:
        self.__name__ = name
        self.__signature__ = parameters
        self._signatures = signatures
        self._stored = stored
        self._binder = Binder(_with_signature(parameters), name)
        traces = [trace for signature in signatures for trace in signature.traces]
        # An exact trace can have a gradient where a general one has none, as for `fori_loop`.
        self._traces = sorted(traces, key=lambda trace: bool(trace.entry["conditions"]))

    def _guarded_attributes(self) -> Iterator[tuple[object, str]]:
        return iter(())  # Only its Variables change, and a trace reads those on every call.

    @ends_at_users_line
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._run(*self._choose(args, kwargs))

    def _choose(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[LoadedTrace, CallMatch]:
        """Returns the first trace that fits a call. If none does, raises a TypeError that says why.

        A trace with the call's weak types is preferred to one for which they make no difference.
        """
        try:
            arguments = {a.name: a.value for a in self._binder.bind(args, kwargs)}
        except TypeError as error:
            raise TypeError(f"{error}\n{self._listing({})}") from None
        reasons: dict[int, DoesNotFit] = {}
        for any_weakness in (False, True):
            for trace in self._traces:
                try:
                    _require_order(trace.entry.get("keywords", ()), kwargs)
                    return trace, CallMatch(trace.entry, arguments, self._stored, any_weakness)
                except DoesNotFit as reason:
                    reasons[id(trace)] = reason.with_traceback(None)
        raise TypeError(
            f"The loaded `{self.__name__}` has no trace for this call, and cannot make one. Trace "
            f"it for these arguments and save it again.\n{self._listing(reasons)}"
        )

    def _listing(self, reasons: Mapping[int, DoesNotFit]) -> str:
        """Lists the signatures for an error, each with why it does not fit. `reasons` is by id."""
        lines = ["Its saved signatures:"]
        for signature in self._signatures[:_SIGNATURES_LISTED]:
            lines.append(f"  {self.__name__}{signature.text}")
            own = [reasons[id(trace)] for trace in signature.traces if reasons]
            nearest = [reason for reason in own if isinstance(reason, SizesDoNotFit)] or own
            lines += [f"    {reason}" for reason in nearest[:1]]
        more = len(self._signatures) - _SIGNATURES_LISTED
        if more > 0:
            lines.append(f"  and {more} more, which `pretty_printed_concrete_signatures()` lists")
        return "\n".join(lines)

    def _run(self, trace: LoadedTrace, matched: CallMatch) -> Any:
        """Runs a saved trace, applies its checks and Variable updates, and builds the result."""
        entry = trace.entry
        nested = modes.frame is not None
        operands = [
            matched.inputs[operand["input"]] if "input" in operand else self._stored(operand)
            for operand in entry["operands"]
        ]
        for index, operand in enumerate(operands):
            if index in trace.used and (number := wrapping_int(operand)) is not None:
                path = matched.paths[entry["operands"][index]["input"]]
                raise OverflowError(
                    f"{self.__name__}(): `{path}` holds {number}, which does not fit in 32 bits. "
                    "Cast it with `.astype`, or trace and save under `jax_enable_x64`."
                )
        variables = {index: x for index, x in enumerate(operands) if isinstance(x, Variable)}
        updates = Updates(self.__name__, variables, entry["written"])
        failures = [Failure(*failure).inside(self.__name__) for failure in entry["failures"]]

        def run() -> list[Any]:
            outputs = list(trace.run(*operands))
            if failures:
                outputs[-1] = jax.lax.stop_gradient(outputs[-1])
            waits = bool(updates.written)  # It may yet run out of memory.
            apply_effects(checks_and_writes(failures, updates, waits), CallValues(outputs), [])
            return outputs

        outputs = updates.run_with_values(operands, None, False, run)

        def leaf(tree: Mapping[str, Any]) -> Any:
            if nested and "in_a_trace" in tree:
                return build(tree["in_a_trace"], leaf, {})
            return (
                size_value(tree["size"], matched.sizes)
                if "size" in tree
                else outputs[tree["output"]]
            )

        return build(entry["result"], leaf, matched.builders)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The loaded copies of the saved Variables, shared by all the functions of one file."""
        found = (variable for signature in self._signatures for variable in signature.variables)
        return tuple({id(variable): variable for variable in found}.values())

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def concrete_functions(self) -> list["LoadedFunction"]:
        """A callable like this one for each signature alone."""
        return [
            LoadedFunction(self.__name__, self.__signature__, [signature], self._stored)
            for signature in self._signatures
        ]

    def pretty_printed_concrete_signatures(self) -> str:
        return "\n".join(f"{self.__name__}{signature.text}" for signature in self._signatures)

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`(args, kwargs)` with a named spec for each array, if there is just one signature."""
        if len(self._signatures) != 1:
            raise AttributeError(
                f"`{self.__name__}` has several signatures. Ask one of its `concrete_functions`."
            )
        specs = self._signatures[0].specs
        entry = self._signatures[0].traces[0].entry

        def leaf(tree: Mapping[str, Any]) -> Any:
            spec = specs[tree["input"]]
            wanted = entry["inputs"][tree["input"]]
            dtype = decode_dtype(wanted["dtype"])
            if wanted["accepts"] == "variable":
                return VariableSpec(tuple(spec["shape"]), dtype, wanted["alias"])
            return ArraySpec(spec["shape"], dtype, spec["name"])

        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for name, saved in entry["arguments"].items():
            if "tree" in saved:
                leaves, structure = flatten(build(saved["tree"], leaf, {}))
                (value,) = build_specs(structure, leaves)
                if name == self._binder.varargs:
                    args += value
                elif self._binder.positional[len(args) : len(args) + 1] == [name]:
                    args.append(value)
                else:
                    kwargs[name] = value
        return tuple(args), dict(sorted(kwargs.items()))

    def __repr__(self) -> str:
        return f"<loaded function {self.__name__}, {count(len(self._signatures), 'signature')}>"


def _with_signature(parameters: inspect.Signature) -> Callable[..., None]:
    def placeholder() -> None:
        """`Binder` reads parameters from a callable."""

    vars(placeholder)["__signature__"] = parameters
    return placeholder


def _require_order(traced: Sequence[str], kwargs: Mapping[str, object]) -> None:
    """Raises if the body depends on the order of its keywords, and `kwargs` has another."""
    given = [name for name in kwargs if name in traced]
    if len(given) == len(traced) and given != list(traced):
        raise DoesNotFit(f"it was traced with its keywords in the order {', '.join(traced)}")
