"""Variable: mutable state that traces can read and write.

Outside a trace, a Variable holds a plain JAX array. Inside one, `v.read_value()` and `v.assign(x)`
become a `get` and a `swap` on the Variable's handle, which is an empty JAX ref. `discharge` later
turns those into an input and an output of the program, and `write_back` stores that output in the
Variable.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.describe import array_text, cut
from .._base.exports import public
from .._base.jax_types import DType
from .._base.modes import modes
from .._compat.jax.settings import flags
from .._compat.jax.versions import get_opaque_trace_state, without_derivative
from .._objects.source.lines import calling_line
from .._objects.transfers import on_host
from .._objects.walk import holds_tracer
from .._objects.wide_numbers import on_device
from .._signatures.conversion import to_array
from .._signatures.leaf_types import ArrayType
from .._signatures.specs import as_dtype
from .array_like import ArrayLike
from .frames import (
    Frame,
    PendingVariable,
    init_scope,
    is_staged,
    new_handle,
    note_real_read,
    open_frames,
)
from .scopes import create, scoped_name


class _ThroughCreators(type):
    """The metaclass that sends `Variable(...)` through the open creator scopes."""

    def __call__(
        cls,
        initial_value: object,
        trainable: bool = True,
        name: str | None = None,
        dtype: object = None,
    ) -> Any:
        options = {"trainable": trainable, "name": name, "dtype": dtype}
        return create(super().__call__, initial_value=initial_value, **options)


@public
class Variable(ArrayLike, metaclass=_ThroughCreators):
    """An array of fixed shape and dtype that Functions can read and update.

    A new value never causes a new trace. A Variable has an array's operators and common methods.

        total = tracefn.Variable(0.0, name="total")

        @tracefn.function
        def add(x):
            return total.assign_add(x.sum())

        add(jnp.ones(3))
        total.numpy()  # 3.0

    Change it with `assign`, `assign_add` or `assign_sub`; `+=` and item assignment raise. A
    Function may create Variables only in its first trace. Under plain `jax.jit` a Variable raises,
    since its value would be frozen: pass `read_value()` as an argument instead.

    Args:
        initial_value: An array, a Python value, or a callable without arguments that returns one.
        trainable: Whether it is listed in `ConcreteFunction.trainable_variables`.
        name: A name for messages and saved files.
        dtype: The dtype to convert the initial value to.
    """

    __slots__ = (
        *("__weakref__", "_handle", "_lock", "_owns_buffer", "_value"),
        *("dtype", "name", "shape", "trainable"),
    )
    name: str
    trainable: bool
    _value: Any
    _owns_buffer: bool
    """Whether no one else can see `_value`'s buffer, so that an update may overwrite it."""

    def __init__(
        self, initial_value: Any, trainable: bool = True, name: str | None = None, dtype: Any = None
    ) -> None:
        """Creates the Variable. Inside a Function, only the first trace may do so."""
        if name is not None and not isinstance(name, str):
            raise TypeError(f"A Variable's name must be a string, not {type(name).__name__}.")
        self._set_up(scoped_name(name or "Variable"), bool(trainable))
        frame: Frame | None = modes.frame
        if frame is not None and not frame.may_create:
            raise ValueError(
                f"`{frame.name}` creates Variable `{self.name}` at {calling_line() or 'a line'} "
                "after its first trace. Create it once: outside the Function, or under a test "
                "such as `if self.w is None`."
            )
        value = _initial_array(initial_value, dtype, self.name)
        self.shape = value.shape
        self.dtype = value.dtype
        if not all(isinstance(size, int) for size in self.shape):
            raise TypeError(f"Variable `{self.name}` needs a fixed shape, not {self.shape}.")
        if frame is None:
            self._value = self._concrete(value)
            return
        if modes.branch is not None:
            raise ValueError(
                f"Variable `{self.name}` is created at {calling_line() or 'a line'}, in a branch "
                "or loop that is decided at run time. Create it before that."
            )
        frame.note_creation([self])
        self._begin(value, flags.jax_default_device)

    def _set_up(self, name: str, trainable: bool) -> None:
        self.name = name
        self.trainable = trainable
        self._value = None
        self._handle: Any = None
        self._owns_buffer = False
        self._lock = threading.RLock()

    @classmethod
    def _blank(cls, name: str, shape: Any, dtype: DType, trainable: bool = True) -> "Variable":
        """Makes a Variable with no value, without telling any scope or trace."""
        variable = object.__new__(cls)
        variable._set_up(name, trainable)
        variable.shape = tuple(shape)
        variable.dtype = dtype
        return variable

    def _begin(self, value: Any, device: Any) -> None:
        """Gives a Variable made in a trace its value, now or once the trace can be run."""
        frame = modes.frame
        if frame is not None and (frame.defers or isinstance(value, jax.core.Tracer)):
            value = jax.lax.stop_gradient(value)
            frame.pending.append(PendingVariable(self, value, device))
            jax.ref.set(self._traced_handle(), ..., value)
        elif self._value is None:
            with init_scope():
                if device is not None and not _is_on(value, device):
                    with jax.default_device(device):
                        value = jax.device_put(on_host(value))
                self._value = self._concrete(value)

    def _traced_handle(self) -> Any:
        """The ref that stands for this Variable in the running trace."""
        with self._lock:
            if self._handle is None:
                self._handle = new_handle(self, self.shape, self.dtype, self._value)
        modes.frame.sources.append(self)
        return self._handle

    def _current(self) -> Any:
        """The real value. Raises if there is none, or if it was deleted or lost."""
        if self._value is None:
            raise ValueError(
                f"Variable `{self.name}` ({array_text(self.shape, self.dtype)}) has no value yet. "
                "Call the Function that creates it, or its initialisation function, or assign one."
            )
        if self._value.is_deleted():
            raise ValueError(
                f"Variable `{self.name}` shared its array with one that was donated or deleted. "
                "Assign it a value, and donate only copies of what a Variable holds."
            )
        if self._owns_buffer and self._value.is_ready():
            self._refuse_failed_update()
        return self._value

    def _refuse_failed_update(self) -> None:
        try:
            self._value.block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            raise ValueError(
                f"Variable `{self.name}` was lost, since a call that was updating it in place "
                f"failed: {cut(str(error), 200)}. Assign it a value."
            ) from error

    def _refuse_staging(self) -> None:
        if is_staged():
            raise TypeError(
                f"Variable `{self.name}` is used under plain `jax.jit` or `lax` control flow, "
                "which would keep today's value for ever. Use `tracefn.function` as the outermost "
                "decorator, or pass `read_value()` as an argument."
            )

    def _concrete(self, value: Any) -> Any:
        """Returns the real array behind `value`, which `jax.grad` may be tracing, or raises."""
        if isinstance(value, jax.core.Tracer):
            value = without_derivative(value)
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"Variable `{self.name}` cannot store a value traced by `jax.vmap` or `jax.jit`. "
                "Return the value and assign it outside, or use `tracefn.function` in place of "
                "`jax.jit`."
            )
        return value

    def _store(self, value: Any) -> None:
        """Sets the value with no checks. During a trial, the old one is kept to be restored."""
        if modes.trial is not None:
            modes.trial.setdefault(id(self), (self, self._value))
        self._value = value
        self._owns_buffer = False

    def read_value(self) -> jax.Array:
        """Returns the current value, as an array that later updates leave alone."""
        if modes.frame is not None:
            return self._traced_handle()[...]
        self._refuse_staging()
        if open_frames:
            note_real_read(self)
        with self._lock:
            value = self._current()
            self._owns_buffer = False
            return value

    def _compute(self, operation: Callable[[object], object]) -> Any:
        """Applies `operation` to the value. That does not give the buffer away, as a read does."""
        with self._lock:
            owned = self._owns_buffer
            value = self.read_value()
            result = operation(value)
            if result is not value and not isinstance(result, jax.core.Tracer):
                self._owns_buffer = owned
            return result

    def numpy(self) -> np.ndarray:
        """Returns a NumPy copy of the current value."""
        return self._compute(lambda value: on_host(value).copy())

    def _fit(self, value: object) -> object:
        try:
            return to_array(ArrayType(self.shape, self.dtype), self.name, value)
        except TypeError as error:
            raise TypeError(f"Variable {error}") from None

    def assign(self, value: Any) -> jax.Array:
        """Replaces the value with one of the same shape and dtype, and returns it."""
        value = self._fit(value)
        if modes.frame is not None:
            modes.frame.assignments.add((id(self), calling_line()))
            jax.ref.set(self._traced_handle(), ..., jax.lax.stop_gradient(value))
            return self.read_value()
        self._refuse_staging()
        with self._lock:
            self._store(self._placed(self._concrete(value)))
            return self._value

    def _placed(self, value: Any) -> Any:
        """Returns `value` as a JAX array, on the devices that the Variable is committed to."""
        if not isinstance(value, jax.Array):
            value = jax.device_put(np.array(value))
        old = self._value
        if old is not None and old.committed and old.sharding != value.sharding:
            return jax.device_put(value, old.sharding)
        return value

    def _update(self, combine: Callable[[Any, Any], object], delta: Any) -> jax.Array:
        shape = self.shape if isinstance(delta, list | tuple) or np.ndim(delta) else ()
        try:
            delta = to_array(ArrayType(shape, self.dtype), self.name, delta)
        except TypeError:
            delta = self._fit(delta)
        with self._lock:
            return self.assign(combine(self.read_value(), delta))

    def assign_add(self, delta: object) -> jax.Array:
        """Adds a scalar or an array of the same shape, and returns the new value."""
        return self._update(jnp.add, delta)

    def assign_sub(self, delta: object) -> jax.Array:
        """Subtracts a scalar or an array of the same shape, and returns the new value."""
        return self._update(jnp.subtract, delta)

    @property
    def sharding(self) -> jax.sharding.Sharding:
        """The sharding of the current value. It cannot be read during a trace."""
        if modes.frame is not None:  # As for a traced value. A trace must not depend on it.
            raise AttributeError("sharding")
        return self._current().sharding

    def devices(self) -> set[Any]:
        """The devices that hold the current value."""
        return set(self.sharding.device_set)

    def __reduce__(self) -> tuple[object, ...]:
        if modes.frame is not None:
            raise TypeError(
                f"`{modes.frame.name}` copies Variable `{self.name}`, which has no value while it "
                "traces. Use its `read_value()`, or copy it outside."
            )
        return object.__new__, (Variable,), (self.name, self.trainable, self.read_value())

    def __setstate__(self, state: tuple[str, bool, jax.Array]) -> None:
        name, trainable, value = state
        self._set_up(name, trainable)
        self.shape = value.shape
        self.dtype = value.dtype
        self._value = value

    def __repr__(self) -> str:
        array = self._value
        if array is None:
            value = "no value yet"
        elif array.is_deleted():
            value = "deleted"
        elif array.is_fully_addressable or array.is_fully_replicated:
            with self._lock, jax.core.eval_context(), np.printoptions(threshold=8, precision=4):
                value = " ".join(str(self._value).split())
        else:
            value = "on several processes"
        frozen = "" if self.trainable else ", not trainable"
        return (
            f"<Variable {self.name}: {array_text(self.shape, self.dtype)}{frozen} = {cut(value)}>"
        )


def restored_variable(name: str, trainable: bool, value: jax.Array) -> Variable:
    """A Variable for a saved value, made without telling any scope or trace."""
    variable = object.__new__(Variable)
    variable.__setstate__((name, trainable, value))
    return variable


def _is_on(value: Any, device: Any) -> bool:
    """Whether `value` need not be moved to the default device `device`."""
    if isinstance(value, jax.core.Tracer) or value.committed:
        return True
    return any(device in (own, own.platform) for own in value.devices())


def _initial_array(initial: Any, dtype: Any, name: str) -> jax.Array:
    """Converts an initial value, or what a callable returns, to a JAX array of a fixed dtype."""
    frame = modes.frame
    if callable(initial):
        if frame is not None and frame.state != get_opaque_trace_state():
            with init_scope():  # A value made inside a loop or a transformation could not get out.
                return _initial_array(initial, dtype, name)
        initial = initial()
    if isinstance(initial, Variable):
        initial = initial.read_value()
    requested = None if dtype is None else as_dtype(dtype)
    dtype = None if requested is None else jax.dtypes.canonicalize_dtype(requested)
    try:
        if holds_tracer(initial):
            initial = jnp.asarray(initial)
            return jnp.asarray(initial, dtype or initial.dtype)
        with jax.core.eval_context():
            if not isinstance(initial, jax.Array):
                return on_device(np.array(initial, requested))
            exact = not jax.typeof(initial).weak_type and dtype in (None, initial.dtype)
            return initial if exact else initial.astype(dtype or initial.dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Variable `{name}` needs an array, numbers or a callable that gives them, "
            f"not {type(initial).__name__}: {cut(str(error), 200)}"
        ) from None


# As a pytree it reads as its value, which lets `jax.numpy`'s jitted functions take it.
jax.tree_util.register_pytree_node(
    Variable, lambda variable: ((variable.read_value(),), None), lambda _, leaves: leaves[0]
)
