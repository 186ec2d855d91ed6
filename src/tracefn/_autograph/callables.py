"""Finds the user's functions inside any kind of callable, and converts them.

A callable may be a function, a method, a partial, an object with `__call__`, or a JAX wrapper of
one of these. Conversion is lazy: converted code passes whatever it calls through `callee`.
"""

import ast
import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

import jax

from .._objects.attributes import stored_on_class
from .._objects.classify import is_user_file, is_user_function, package_of
from .context import NEEDS_CONVERSION
from .rewriting.functions import (
    NotConvertible,
    convert_function,
    converted_tree,
    copy_function,
)

_Callable = Callable[..., Any]
_JAX_PACKAGES = frozenset({"jax", "flax", "equinox"})
_TRANSFORMATIONS = """vmap pmap jit grad value_and_grad jacfwd jacrev jacobian hessian jvp vjp
    linearize checkpoint remat eval_shape make_jaxpr shard_map named_call vectorize scan map
    associative_scan tree_map map_with_path tree_map_with_path filter_jit filter_vmap filter_grad
    filter_value_and_grad filter_checkpoint"""
# Library functions that only call some of their arguments, and those arguments' positions. Any
# other might store or compare a function, and so must be given the original.
_CALLED_POSITIONS = {
    **dict.fromkeys(_TRANSFORMATIONS.split(), (0,)),
    "cond": (1, 2),
    "switch": (1,),
    "while_loop": (0, 1),
    "fori_loop": (2,),
}
_CALLED_KEYWORDS = frozenset({"f", "fun", "fn", "true_fun", "false_fun", "cond_fun", "body_fun"})
_CONSTRUCT = vars(type)["__call__"]  # What calling a class does, unless its metaclass says not.


def convert(fn: _Callable) -> _Callable:
    """Returns a callable like `fn` whose `if`, `while` and `for` also work on traced values.

    What it calls is converted as it is reached. `fn` comes back as it is if it belongs to a
    library, has no source, or has nothing to convert.

        >>> jax.jit(convert(lambda x: x if x > 0 else -x))(-2.0)
        Array(2., dtype=float32, weak_type=True)
    """
    kind: type = type(fn)
    if isinstance(fn, FunctionType):
        if is_user_file(fn.__code__.co_filename):
            return convert_function(fn)
        return _rewrap(fn) if "__wrapped__" in vars(fn) else fn
    if kind is MethodType or (package_of(kind) == "equinox" and kind.__name__ == "BoundMethod"):
        method: Any = fn
        function = convert(method.__func__)
        return fn if function is method.__func__ else MethodType(function, method.__self__)
    if isinstance(fn, staticmethod):
        return convert(fn.__func__)
    if isinstance(fn, functools.partial) and kind in (functools.partial, jax.tree_util.Partial):
        function = callee(fn.func)
        return fn if function is fn.func else functools.partial(function, *fn.args, **fn.keywords)
    if package_of(kind) == "jaxlib" and isinstance(fn, jax.stages.Wrapped):
        return _inline_on_failure(fn)
    function = _method(kind, "__call__")
    if function is not None:
        converted = convert(function)
        return fn if converted is function else MethodType(converted, fn)
    return fn


def callee(fn: _Callable) -> _Callable:
    """Returns what converted code calls in place of `fn`.

    Beyond `convert`, this reaches the functions that are passed to `jax.vmap` and its like, and the
    `__init__` of a class.
    """
    if fn is map or fn is filter or fn is functools.reduce:
        return functools.partial(_call_with_converted, fn, (0,))
    if isinstance(fn, FunctionType):
        positions = _CALLED_POSITIONS.get(fn.__name__)
        if positions and package_of(fn) in _JAX_PACKAGES:
            return functools.partial(_call_with_converted, fn, positions)
    elif isinstance(fn, type) and inspect.getattr_static(type(fn), "__call__") is _CONSTRUCT:
        initialiser = _method(fn, "__init__")
        converted = initialiser and convert(initialiser)
        if converted is not initialiser:
            return functools.partial(_construct, fn, converted)
    return convert(fn)


def converted_source(fn: _Callable) -> str:
    """Returns the Python that runs in place of `fn`, or a comment on why it runs as it is.

    Arithmetic is shown as it was written, without the checks that keep Python's ints exact.
    """
    function: Any = fn
    while not is_user_function(function):
        for attribute in ("__func__", "__wrapped__", "func"):
            if hasattr(function, attribute):
                function = getattr(function, attribute)
                break
        else:
            function = _method(type(function), "__call__")
            if not is_user_function(function):
                return "# Not converted: it belongs to a library.\n"
    try:
        node, _ = converted_tree(function, checks_arithmetic=False)
    except NotConvertible as reason:
        return f"# Not converted: {reason}.\n"
    node.decorator_list = []
    node.name = node.name.replace("<lambda>", "lambda_")
    return ast.unparse(node) + "\n"


def _home_package(function: FunctionType) -> str:
    """Returns the package that defines `function`. A wrapper copies `__module__`, but not this."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _method(cls: type, name: str) -> Any:
    """Returns the Python function behind a special method of `cls`, or None."""
    found = stored_on_class(cls, name)
    if package_of(type(found)) == "equinox":
        found = getattr(cls, name)  # Equinox puts a descriptor of its own around each method.
    return found if isinstance(found, FunctionType) else None


def _construct(cls: type, initialiser: _Callable, /, *args: object, **kwargs: object) -> object:
    """Does what `cls(*args, **kwargs)` does, with the converted `initialiser` as `__init__`."""
    instance = cls.__new__(cls, *args, **kwargs)
    if cls in type(instance).__mro__:
        if type(instance) is not cls:
            initialiser = convert(type(instance).__init__)
        result = initialiser(instance, *args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def _call_with_converted(
    fn: _Callable, positions: tuple[int, ...], /, *args: object, **kwargs: object
) -> Any:
    """Calls a higher-order function, with the arguments that it will call converted."""

    def converted(value: Any) -> Any:
        if type(value) in (list, tuple):
            return [converted(branch) for branch in value] if fn.__name__ == "switch" else value
        # Flax and Equinox look inside a module that they are given; JAX only calls it.
        plain = isinstance(value, FunctionType) or package_of(fn) not in ("flax", "equinox")
        return convert(value) if plain else value

    return fn(
        *(converted(value) if index in positions else value for index, value in enumerate(args)),
        **{
            key: converted(item) if key in _CALLED_KEYWORDS else item
            for key, item in kwargs.items()
        },
    )


def _rewrap(wrapper: FunctionType) -> FunctionType:
    """Copies a wrapper such as `jax.vmap(f)`, with the converted `f` in its closure."""
    chain: list[Any] = []
    innermost = inspect.unwrap(wrapper, stop=chain.append)
    if isinstance(innermost, FunctionType) and not is_user_function(innermost):
        return wrapper
    chain.append(innermost)

    def rewrap(value: Any, path: tuple[Any, ...]) -> Any:
        """Returns `value` with the wrapped function converted. `path` has the outer wrappers."""
        package = isinstance(value, FunctionType) and _home_package(value)
        if package not in _JAX_PACKAGES:
            called = path and (package or _home_package(path[-1]) == "jax")
            return convert(value) if called and any(value is link for link in chain) else value
        if value in path:
            return value
        old = value.__closure__ or ()
        new = tuple(rewrap_cell(cell, (*path, value)) for cell in old)
        changed = any(a is not b for a, b in zip(old, new, strict=True))
        return copy_function(value, value.__code__, new) if changed else value

    def rewrap_cell(cell: CellType, path: tuple[object, ...]) -> CellType:
        try:
            content = cell.cell_contents
        except ValueError:
            return cell
        rewrapped = rewrap(content, path)
        return cell if rewrapped is content else CellType(rewrapped)

    result: FunctionType = rewrap(wrapper, ())
    return result


def _inline_on_failure(jitted: Any) -> _Callable:
    """Calls a `jax.jit` function, or its converted body if that alone can be traced.

    The function's options cannot be read back, so it cannot be rebuilt around the converted body.
    """
    body = getattr(jitted, "__wrapped__", None)
    converted = body and convert(body)
    if converted is body:
        return jitted

    @functools.wraps(jitted, updated=())
    def call(*args: object, **kwargs: Any) -> object:
        try:
            return jitted(*args, **kwargs)
        except NEEDS_CONVERSION:
            pass
        return converted(*args, **kwargs)  # type: ignore[misc]

    return call
