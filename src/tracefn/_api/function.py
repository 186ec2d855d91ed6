"""Function: a Python callable that is traced once for each signature that it is called with.

The class is a thin front. Its body and options are in a `Definition`, and its traces in a
`TraceCache`. A call goes to `FastPathCallable.__call__`, and from there to a fast path or to
`call_function`.
"""

import dataclasses
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import jax

from .._base.describe import describe
from .._base.events import Cause, Event
from .._base.exports import public
from .._base.options import Options, require_bool
from .._base.pythons import signature_of
from .._compat.frames import stack
from .._dispatch.call_path import call_function
from .._dispatch.definition import Definition
from .._dispatch.signature_traces import SignatureTraces
from .._dispatch.trace_cache import TraceCache
from .._dispatch.tracing.tracing_loop import TraceRequest, trace
from .._execution.initial_values import initialize_variables
from .._objects.classify import adopt_caller, module_of
from .._objects.source.tracebacks import ends_at_users_line
from .._reports.explanation import explain
from .._reports.fixes.fixes import Fix, find_fixes
from .._reports.profile import Profile, profile_of
from .._signatures.binding import layers
from .._signatures.input_signature import checked_signature
from .._signatures.specs import ArraySpec
from .base import FastPathCallable
from .comparison import Comparison, compare
from .concrete import ConcreteFunction
from .methods import Method, add_method, binds_to_objects, passes_object_as_argument
from .rewrapping import cache_for
from .stages import Staging

if TYPE_CHECKING:  # Only type checkers know of defaults before Python 3.13.
    import typing_extensions

    _Parameters = typing_extensions.ParamSpec("_Parameters", default=...)
    _Result = typing_extensions.TypeVar("_Result", covariant=True, default=Any)
    _Others = ParamSpec("_Others")
else:
    _Parameters = ParamSpec("_Parameters")
    _Result = TypeVar("_Result", covariant=True)

_new_object = object.__new__
_NO_METHODS: dict[int, Method] = {}
"""Shared by all bound methods, which never add to it."""


@public
class Function(FastPathCallable, Generic[_Parameters, _Result]):
    """A Python callable with a cache of traces. `tracefn.function` and `tracefn.jit` make one.

    A call runs the Python body only if its signature is new, or if something that the body read has
    changed. Any other call runs the compiled program of an earlier trace.

        double = tracefn.function(lambda x: x * 2)
        double(jnp.ones(3))
        double(jnp.zeros(3))  # the same shape and dtype, so no new trace
        double.tracing_count  # 1

    As a method, a Function has a separate cache for each object. If the object is a frozen
    dataclass, a namedtuple or a registered pytree, it is traced like any other argument, and all
    share one cache.

    A Function can be called from several threads, and pickled if its body can be. A pickle holds no
    traces. Generators and coroutines cannot be traced.
    """

    __slots__ = ("__dict__", "_cache", "_instance", "_methods", "_owner")
    __name__: str
    _cache: TraceCache
    _instance: object
    """For a bound method: its object, which it keeps alive as Python's bound methods do."""
    _owner: weakref.ref[type] | None
    """For a Function in a class body: that class."""
    _methods: dict[int, Method]
    """For a Function in a class body: the state of each object that has used it, by its id."""

    def __init__(self, fn: Callable[_Parameters, _Result], **options: Any) -> None:
        """Wraps `fn`. The options are those of `tracefn.function`."""
        if not callable(fn):
            raise TypeError(f"tracefn.function needs a callable, not {describe(fn)}.")
        name = _name_of(fn)
        _refuse_generators(fn, name)
        adopt_caller()
        options["input_signature"] = checked_signature(options.get("input_signature"))
        fresh = TraceCache(Definition(fn, name, Options(**options)))
        self._cache = cache_for(self, fresh) if options.get("jit") else fresh
        self._cached_calls = self._cache.cached_calls
        self._instance = None
        self._owner = None
        self._methods = {}
        functools.update_wrapper(self, fn, updated=())
        vars(self).update(__name__=name, __signature__=_public_signature(fn))
        # A `def` that is run again continues the history of its earlier definition.
        path = fn.__qualname__ if isinstance(fn, types.FunctionType) else ""
        if path.rpartition(".")[2] == name and "<" not in path and self._cache is fresh:
            self._definition.lineage.take_over((fn.__module__, path))

    if TYPE_CHECKING:

        def __call__(self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...

    @property
    def _definition(self) -> Definition:
        return self._cache.definition

    @property
    def _prefix(self) -> tuple[object, ...]:
        """The arguments that go in front of the caller's: the object of a pytree's method."""
        return ()

    def _call_by_full_path(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        owner = self._owner() if self._owner else None
        is_given_self = owner and args and isinstance(args[0], owner)
        if is_given_self and not passes_object_as_argument(self._definition, args[0]):
            method: Function = self  # Called as `Class.method(obj)`.
            if (bound := method.__get__(args[0])) is not self:
                return bound(*args[1:], **kwargs)
        return call_function(self._cache, args, kwargs)

    def _name_and_arguments(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[str, Mapping[str, object]]:
        arguments = self._definition.binder.bind(args, kwargs)
        return self.__name__, {argument.name: argument.value for argument in arguments}

    def _guarded_attributes(self) -> Iterator[tuple[object, str]]:
        yield self._definition, "fn"
        if self._instance is not None:
            yield self, "_instance"

    def _constant_paths(self) -> tuple[str, ...]:
        return self._definition.options.assume_constant

    # As a method.

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = weakref.ref(owner)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Function[Concatenate[Any, _Others], _Result]",
        instance: object,
        owner: type | None = None,
    ) -> "Function[_Others, _Result]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Function":
        """Binds the Function to an object. This runs on each `obj.method(x)`, so it is inlined."""
        kind: type[Function] = Function
        method = self._methods.get(id(instance))
        if method is None:
            is_bound = self._instance is not None
            if instance is None or is_bound or not binds_to_objects(self._definition):
                return self
            if passes_object_as_argument(self._definition, instance):
                kind = _PytreeMethod
                method = Method(self._cache, vars(self))
            else:
                method = add_method(self._methods, instance, self._cache, vars(self))
        latest = method.bound
        bound: Function | None = latest()
        if bound is None:
            bound = _new_object(kind)
            bound._cache = method.cache
            bound._cached_calls = method.cache.cached_calls
            bound._instance = instance
            bound._owner = None
            bound._methods = _NO_METHODS
            bound.__dict__ = method.attributes
            method.bound = weakref.ref(bound)
        return bound

    def _caches(self) -> list[TraceCache]:
        """The Function's own trace cache, and one for each object that has it as a method."""
        return [self._cache, *(m.cache for m in list(self._methods.values()))]

    # Traces.

    @ends_at_users_line
    def get_concrete_function(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        """Returns the trace for these values or specs, as a `ConcreteFunction`.

        It traces the body if there is no such trace yet, but does not compile or run the program.

            double = tracefn.function(lambda x: x * 2)
            concrete = double.get_concrete_function(tracefn.ArraySpec((None,), "float32"))
        """
        call = self._definition.describe((*self._prefix, *args), kwargs, specs=True)
        return ConcreteFunction._of(self._cache.traces_for(call)[1])

    def get_initialization_function(
        self, /, *args: object, **kwargs: object
    ) -> Callable[..., None]:
        """Creates the body's Variables without values, and returns a callable that sets them.

        The callable uses these arguments, unless it is given others of the same types. This works
        only before the Function's first trace.
        """
        definition = self._definition
        prefix = self._prefix
        if definition.has_traced:
            raise RuntimeError(f"`{self.__name__}` has been used, so its Variables already exist.")
        request = definition.describe((*prefix, *args), kwargs, specs=True)
        deferred = TraceRequest.exactly(request.exact, [Cause("first_call")])
        deferred.defers = True
        runner = trace(definition, deferred)
        definition.lineage.origin = Cause("variables_created")

        def initialize(*new_args: object, **new_kwargs: object) -> None:
            call = None if any(map(_is_spec, request.leaves)) else request
            if new_args or new_kwargs:
                call = definition.describe((*prefix, *new_args), new_kwargs)
                if not request.exact.accepts(call.exact):
                    raise TypeError(f"The initialiser takes {request.exact}, not {call.exact}.")
            initialize_variables(runner, call)

        return initialize

    def trace(self, /, *args: object, **kwargs: object) -> jax.stages.Traced:
        """Returns JAX's `Traced` stage, as `jax.jit` does. Arrays may be `ShapeDtypeStruct`s."""
        return self._staging(args, kwargs).trace()

    def lower(self, /, *args: object, **kwargs: object) -> jax.stages.Lowered:
        """Returns JAX's `Lowered` stage, as under `jax.jit`.

        What it compiles to has no guards, so it does not notice a later change to a global.
        """
        return self._staging(args, kwargs).lower()

    def eval_shape(self, /, *args: object, **kwargs: object) -> Any:
        """Returns the result with a `jax.ShapeDtypeStruct` for each array, without computing it."""
        return self._staging(args, kwargs).eval_shape()

    def _staging(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Staging:
        call = functools.partial(Function.__call__, self)
        return Staging(call, self._definition, (*self._prefix, *args), kwargs)

    @property
    def concrete_functions(self) -> list[ConcreteFunction]:
        """A `ConcreteFunction` for each signature in the cache."""
        return list(map(ConcreteFunction._of, self._cache))

    def pretty_printed_concrete_signatures(self, verbose: bool = False) -> str:
        """Returns the text of each signature in the cache: one line, or several if `verbose`."""
        texts = (concrete.pretty_printed_signature(verbose) for concrete in self.concrete_functions)
        return ("\n\n" if verbose else "\n").join(texts)

    def _cache_size(self) -> int:
        """The number of signatures. JAX has this private method too, and users' tests call it."""
        return len(list(self._cache))

    def clear_cache(self) -> None:
        """Drops the traces and their executables. Counts and events stay."""
        self._cache.clear()

    @property
    def python_function(self) -> Callable[..., Any]:
        """The body: the callable that was wrapped."""
        fn = self._definition.fn
        return fn if self._instance is None else types.MethodType(fn, self._instance)

    @property
    def input_signature(self) -> Any:
        """The `input_signature` option as it was given, or None."""
        return self._definition.options.input_signature

    @property
    def jit_compile(self) -> bool:
        """True runs a trace as one XLA executable, False op by op. Setting it never retraces."""
        return self._definition.switch.on

    @jit_compile.setter
    def jit_compile(self, on: bool) -> None:
        require_bool("jit_compile", on)
        for cache in self._caches():
            cache.definition.switch.on = on

    # Diagnostics.

    @property
    def tracing_count(self) -> int:
        """How often the body has run for a trace, fallbacks and failures included."""
        return self._definition.log.traces

    @property
    def compile_count(self) -> int:
        """How many executables XLA has built, or loaded from disk, for calls of this Function."""
        return self._definition.log.compiles

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest traces, compiles and reuses, including those from before a redefinition."""
        return self._definition.log.all_events()

    def explain(self) -> str:
        """Says why the Function traced and compiled, and what would help. It runs no user code."""
        return str(explain(self._definition.log))

    def fixes(self) -> list[Fix]:
        """Returns the changes that would save traces or compiles, best first.

        Each change of options is checked by tracing the body with it, so this may run the body's
        Python.
        """
        return find_fixes(self._definition.log, may_try=True)[0]

    def profile(self, /, *args: object, **kwargs: object) -> Profile:
        """Says where the latest call that traced or compiled spent its time.

        Given arguments, it first makes that call, and profiles the trace that serves it.
        """
        served: Iterable[SignatureTraces] = (t for cache in self._caches() for t in cache)
        if args or kwargs:
            call = self._definition.describe((*self._prefix, *args), kwargs)
            traced = self.tracing_count
            self(*args, **kwargs)  # type: ignore[arg-type]
            if self.tracing_count == traced:
                served = [self._cache.traces_for(call)[1]]
        pairs = [(runner, traces) for traces in served for runner in traces.runners]
        if not pairs:
            raise ValueError(f"`{self.__name__}` has no trace to profile. Call it first.")
        runner, traces = max(pairs, key=lambda pair: pair[0].worked_at)
        return profile_of(runner, traces.guards, self._definition.options)

    def compare(self, /, *args: object, **kwargs: object) -> Comparison:
        """Runs a call with XLA on and with XLA off, and returns the differences and the times.

        Variables and donated arguments are left as they were.
        """
        return compare(self._cache, (*self._prefix, *args), kwargs)

    # Copies.

    def _options(self) -> dict[str, Any]:
        return dataclasses.replace(self._definition.options, jit_compile=self.jit_compile).changed()

    def clone(self, python_function: Callable[..., object] | None = None) -> "Function":
        """Returns a Function with this name and these options, and no traces.

        Given a `python_function`, the clone has that as its body.
        """
        body = self.python_function if python_function is None else python_function
        return _named_function(body, self.__name__, self._options())

    def decorate(self, decorator: Callable[[object], object]) -> None:
        """Replaces the body with `decorator(body)`. It works only before the first trace."""
        definition = self._definition
        if definition.log.traces:
            raise ValueError(f"`{self.__name__}` has been traced. Decorate a `clone()` instead.")
        body = decorator(definition.fn)
        earlier = definition.fn
        if not callable(body):
            raise TypeError(f"The decorator must return a callable, not {describe(body)}.")
        definition.fn = body
        try:
            definition.read_parameters()
        except TypeError:
            definition.fn = earlier
            raise
        vars(self).update(__wrapped__=body, __signature__=_public_signature(body))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name if the name can be looked up, or else by function and options."""
        if self._instance is not None:
            return getattr, (self._instance, self.__name__)
        name = vars(self).get("__qualname__", "")
        found: Any = sys.modules.get(vars(self).get("__module__", ""))
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not self:
            make = functools.partial(Function, **self._options())
            return make, (self.python_function,), self.__name__
        if self.__module__ == "__main__" and _pickles_by_value():
            # The body goes in the state, since it may refer to this very Function.
            state = self.python_function, self.__name__, self._options()
            return object.__new__, (Function,), state
        return str(name)

    def __setstate__(self, state: str | tuple[Callable[..., Any], str, dict[str, Any]]) -> None:
        """Takes the name. A Function that was pickled by value gets its body and options too."""
        if isinstance(state, tuple):
            self.__init__(state[0], **state[2])  # type: ignore[misc]
        self.__name__ = state if isinstance(state, str) else state[1]
        self._definition.rename(self.__name__)

    def __repr__(self) -> str:
        return f"<tracefn.Function {self.__name__}>"


class _PytreeMethod(Function):
    """A bound method of a pytree, which passes its object as the first argument."""

    __slots__ = ()

    @property
    def _prefix(self) -> tuple[object, ...]:
        return (self._instance,)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        return Function.__call__(self, self._instance, *args, **kwargs)

    def get_concrete_function(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        return super().get_concrete_function(*args, **kwargs)._bound_to(self._instance)


def _pickles_by_value() -> bool:
    """Whether the pickler sends code to a process that does not have this one's `__main__`."""
    return any("cloudpickle" in module_of(f) or module_of(f).startswith("dill") for f in stack())


def _name_of(fn: Callable[..., object]) -> str:
    """The first name among `fn` and what it wraps. A callable object goes by its class."""
    names = (getattr(layer, "__name__", None) for layer in layers(fn))
    name = next(filter(None, names), "")
    return type(fn).__name__ if name in ("", "__call__") else name


def _is_spec(leaf: object) -> bool:
    return isinstance(leaf, ArraySpec | jax.ShapeDtypeStruct)


def _named_function(
    fn: Callable[..., object], name: str, options: Mapping[str, object]
) -> Function:
    """Makes a Function with a name other than its body's. Older pickles call this."""
    made = Function(fn, **options)
    made.__setstate__(name)
    return made


def _public_signature(fn: Callable[..., object]) -> inspect.Signature | None:
    try:
        return signature_of(fn)
    except (TypeError, ValueError):
        return None


def _refuse_generators(fn: Callable[..., object], name: str) -> None:
    tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    outermost = next((f for f in layers(fn) if isinstance(f, types.FunctionType)), None)
    if any(test(outermost) for test in tests):
        raise TypeError(
            f"`{name}` is a generator or a coroutine, which cannot be traced. "
            "Trace the function that computes each step instead."
        )
