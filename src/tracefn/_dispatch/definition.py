"""A Function's body with its options, and how a call's arguments are read under those options.

`Definition.describe` is stage 1 of `call_path`. It binds the arguments to the parameters, and
decides from the options which Python numbers are inputs and in which dicts the order of keys
matters. `_signatures` then builds the signature.
"""

import contextlib
import copy
import dataclasses
import functools
import io
import types
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax

from .._base.config import config
from .._base.errors import FrozenValueWarning
from .._base.events import Cause
from .._base.modes import XlaSwitch, modes, using
from .._base.options import EVERYTHING, Options, parameter_of
from .._guards.assumptions import GuardAssumptions
from .._guards.bytecode.key_order import has_key_order, may_see_order
from .._guards.guards import Guards
from .._objects.containers import StateLeaf, split
from .._objects.keys import is_array
from .._objects.storage.roles import PlaceRoles
from .._record.event_log import EventLog
from .._record.lineage import FunctionLineage
from .._record.storms import history_of
from .._signatures.binding import Argument, Binder, code_of, layers
from .._signatures.calls import KEYWORDS, Call, FixedType, describe_call, with_constants_bound
from .._signatures.input_signature import fixed_types
from .._signatures.jit_calls import as_jit_passes, has_untraceable_leaf, with_traced_specs
from .._signatures.signature import Signature
from .._state.frames import is_staged
from .hints import TraceHints
from .supervisor import TraceSupervisor


def _survives_tracing(default: object, arrays_do: bool) -> bool:
    """Whether the body can be passed `default` as an argument, and not tell the difference."""
    if default is None or isinstance(default, StateLeaf):
        return True
    if type(default) is tuple:
        return all(_survives_tracing(item, arrays_do) for item in default)
    if isinstance(default, jax.Array):
        return arrays_do
    return not is_array(default) and isinstance(default, Hashable) and split(default) is None


class Definition:
    """A body with its name, options and records: all that a Function is, apart from its traces.

    For a method, `instance` is a weak reference to its object. The events of a definition that
    `is_private` are reported to nobody.
    """

    def __init__(
        self,
        fn: Callable[..., object],
        name: str,
        options: Options,
        instance: Callable[[], object] | None = None,
        is_private: bool = False,
    ) -> None:
        self.fn = fn
        self.name = name
        self.options = options
        self.instance = instance
        self.switch = XlaSwitch(options.jit_compile and config.jit_compile)
        self.log = EventLog(name, options, history_of(code_of(fn)), is_private)
        self.lineage = FunctionLineage(self.log, self.switch)
        self.has_traced = False
        """Whether the first trace is over, after which the body may not create Variables."""
        self.checks_numerics = False
        """Whether every call runs as if under `tracefn.check_numerics`."""
        self.hints = TraceHints()
        self.supervisor: TraceSupervisor | None = None
        """Set only for a region of a run cell, which has stricter rules than a Function."""
        self.read_parameters()

    def private_copy(self, options: Options | None = None) -> "Definition":
        """Returns a copy to try options on. Its traces count towards no budget or report."""
        options = dataclasses.replace(options or self.options, max_traces=None)
        private = Definition(self.fn, self.name, options, self.instance, is_private=True)
        private.log.tried_for = self.log.tried_for or self.log
        private.has_traced = self.has_traced
        private.hints = copy.deepcopy(self.hints)
        private.supervisor = self.supervisor
        return private

    def rename(self, name: str) -> None:
        self.name = self.log.name = name
        self.read_parameters()

    def change_options(self, options: Options, reason: str) -> None:
        self.options = options
        self.log.start_over(options)
        self.lineage.start_over(Cause("cache_cleared", after=reason))
        self.read_parameters()

    def body(self) -> Callable[..., Any]:
        """The callable to run, bound to its object if it is a method."""
        if self.instance is None:
            return self.fn
        instance = self.instance()
        if instance is None:
            raise ReferenceError(f"`{self.name}` has to trace again, but its object is gone.")
        return types.MethodType(self.fn, instance)

    def converted_body(self) -> Callable[..., object]:
        """The body with its control flow converted, if `autograph` is on."""
        if not self.options.autograph:
            return self.body()
        from .._autograph import convert  # On first use, to keep `import tracefn` quick.

        return convert(self.body())

    def read_parameters(self) -> None:
        """Reads the body's parameters anew. Raises `TypeError` if the options do not fit them."""
        binder = Binder(self.body(), self.name)
        options = self.options
        named = [parameter_of(path) for path in options.dynamic if path != EVERYTHING]
        binder.require_parameters(named, "dynamic")
        binder.require_parameters(options.donate_argnames, "donate_argnames")
        if isinstance(options.in_shardings, Mapping) and options.jit is None:
            binder.require_parameters(list(options.in_shardings), "in_shardings")
        self.fixed: Mapping[str, FixedType] = {}
        """The types that `input_signature` fixes, by parameter."""
        if options.input_signature is not None:
            self.fixed = fixed_types(binder, options.input_signature, self._takes_self(binder))
        self._binder = binder
        self._parameters_from = self._parameter_sources()

    def _takes_self(self, binder: Binder) -> bool:
        """Whether the body is a method that has not been bound yet."""
        if self.instance is not None or not isinstance(self.fn, types.FunctionType):
            return False
        scope = self.fn.__qualname__.rpartition(".")[0]
        in_class = bool(scope) and not scope.endswith("<locals>")
        return in_class and binder.positional[:1] in (["self"], ["cls"])

    def _parameter_sources(self) -> list[object]:
        """The objects on which the binder and the fixed types depend, to compare by identity."""
        names = ("__code__", "__defaults__", "__kwdefaults__")
        sources = [getattr(layer, name, None) for layer in layers(self.fn) for name in names]
        sources += [x.keywords for x in layers(self.fn) if isinstance(x, functools.partial)]
        defaults = [v for source in sources if isinstance(source, dict) for v in source.values()]
        return [*sources, *defaults, jax.dtypes.canonicalize_dtype(float)]

    @property
    def binder(self) -> Binder:
        """The argument binder, rebuilt after `%autoreload` swaps the code or the defaults."""
        now = self._parameter_sources()
        before = self._parameters_from
        if len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True)):
            self.read_parameters()
        return self._binder

    def describe(self, args: Sequence[Any], kwargs: Mapping[str, Any], specs: bool = False) -> Call:
        """Binds and types the arguments of a call.

        With `specs`, arguments may be specs, and those that `input_signature` fixes may be left
        out.
        """
        binder = self.binder
        fixed = self.fixed
        if specs and fixed:
            arguments = binder.bind_or_fill(args, kwargs, {n: e.tree for n, e in fixed.items()})
        else:
            arguments = binder.bind(args, kwargs)
        if self.options.jit is not None:
            arguments = as_jit_passes(arguments, len(args), self.options.jit, self.name)
            if not specs and is_staged():
                arguments = with_traced_specs(arguments)
        try:
            call = self._described(arguments, specs)
        except (TypeError, ValueError) as error:
            self._raise_as_jax_would(args, kwargs)
            error.args = (f"{self.name}(): {error}",)
            raise
        if self.options.jit is not None and has_untraceable_leaf(call):
            self._raise_as_jax_would(args, kwargs)
        return call

    def describe_again(self, call: Call) -> Call:
        """Describes `call` again, under what tracing has since learned about its arguments."""
        return self._described(call.arguments, specs=not call.has_values)

    def _described(self, arguments: Sequence[Argument], specs: bool) -> Call:
        dynamic = self.dynamic_paths(arguments)
        if self.options.jit is None and not all(argument.sources for argument in arguments):
            arguments = self._without_python_defaults(arguments, dynamic)
        is_for_a_region = self.supervisor is not None
        call = describe_call(
            arguments,
            self.fixed,
            dynamic,
            specs,
            is_for_a_region,
            self._arguments_that_keep_order(arguments),
        )
        binds_constants = self.hints.needs_real_constants and modes.frame is not None
        return with_constants_bound(call) if binds_constants else call

    def _arguments_that_keep_order(self, arguments: Sequence[Argument]) -> list[str]:
        """Names the arguments whose order of keys the body could see. `tracefn.jit` sorts all."""
        if self.supervisor is not None:
            return [argument.name for argument in arguments]
        if self.options.jit is not None:
            return []
        extras = {x.name: x.value for x in arguments if x.rank is not None}
        declared = [x for x in arguments if x.rank is None and has_key_order(x.value)]
        ordered = [x.name for x in declared if self._may_see_order(x.name, x.value)]
        if has_key_order(extras) and self._may_see_order(self.binder.varkw or "", extras):
            ordered += [KEYWORDS, *extras]
        return ordered

    def _may_see_order(self, parameter: str, tree: object) -> bool:
        function = self.fn.__func__ if isinstance(self.fn, types.MethodType) else self.fn
        if not isinstance(function, types.FunctionType) or self.binder.is_opaque:
            return True
        return may_see_order(function, parameter, tree)

    def _raise_as_jax_would(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """For `tracefn.jit`: raises what `jax.jit` does for these arguments, if it does."""
        if self.options.jit is not None:
            static = self.options.jit.static
            blank = functools.wraps(self.fn)(lambda *args, **kwargs: None)
            jitted = jax.jit(blank, static_argnums=static.numbers, static_argnames=static.names)
            jitted.trace(*args, **kwargs)

    def dynamic_paths(self, arguments: Sequence[Argument]) -> Collection[str]:
        """The argument paths under which Python numbers are passed at run time."""
        if self.supervisor is not None:
            return self.supervisor.dynamic_paths(arguments)
        if self.options.jit is not None:
            return (EVERYTHING,)
        asked_for = self.binder.covered(self.options.dynamic, arguments)
        return {*asked_for, *self.hints.counters} if self.hints.counters else asked_for

    def on_lost_change(self) -> Callable[[ValueError], None] | None:
        """Returns what handles a change to an argument that the caller will not see.

        None means that it raises. `jax.jit` loses such a change in silence, so `tracefn.jit` only
        warns.
        """

        def warn(error: ValueError) -> None:
            self.log.warn_once(str(error), FrozenValueWarning(str(error)), None)

        return warn if self.options.jit is not None else None

    def _without_python_defaults(
        self, arguments: Sequence[Argument], dynamic: Collection[str]
    ) -> list[Argument]:
        """Leaves out the defaults that tracing would convert or copy, such as a dict.

        Python then fills them in, so the body gets the real object, and guards watch it.
        """
        named = {*self.fixed, *map(parameter_of, dynamic), *self.options.donate_argnames}
        arrays_survive = not self.hints.needs_real_defaults
        binder = self.binder
        parameters = binder.signature.parameters
        kept = []
        has_gap = False
        for argument in arguments:
            # After a gap among the positional arguments, the rest have to go by keyword.
            needs_keyword = has_gap and not argument.passing
            if not argument.sources and argument.passing != "*":
                parameter = parameters.get(argument.name)
                is_positional_only = parameter and parameter.kind is parameter.POSITIONAL_ONLY
                survives = _survives_tracing(argument.value, arrays_survive)
                may_stay = argument.name in named or (survives and not binder.has_borrowed_defaults)
                if not may_stay or (needs_keyword and is_positional_only):
                    has_gap |= not argument.passing
                    continue
            kept.append(argument._replace(passing="=") if needs_keyword else argument)
        return kept

    def find_guards(self, signature: Signature, known: GuardAssumptions) -> Guards:
        """Builds the guards for a run of the body that is about to start.

        The arrays in objects and globals that the body is likely to replace become lifted inputs.
        """
        outer = modes.frame.roles if modes.frame else PlaceRoles()
        is_region = self.supervisor is not None
        own = GuardAssumptions(
            frozenset(self.options.assume_constant),
            self.hints.roles_for_run(known, outer),
            is_stateful=is_region,  # Even an assignment of what is there has to be guarded then.
            is_pure=is_region,
        )
        assumptions = own.union(known._replace(roles=PlaceRoles()))
        guards = Guards(self.body(), self.name, signature, self.instance is not None, assumptions)
        return guards.with_state_lifted(self.body(), signature)


@contextlib.contextmanager
def without_effects() -> Iterator[None]:
    """A block for trial traces: prints and warnings are dropped, and Variables are restored."""
    written: dict[int, Any] = {}
    try:
        with (
            using(trial=written, eager=False, recorders=()),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        for variable, value in written.values():
            variable._store(value)
