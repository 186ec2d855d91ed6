"""Says whose code or data a thing is: the user's, JAX's, a library's, Python's or tracefn's own.

Much depends on that. The user's functions are read and converted, while a library's are taken as
given, and a message points at the user's line. The answer comes from where the thing is defined and
from its type, never from what it is called.

**Machinery** is what serves the running process and holds no data: a lock, a logger, a frame.
"""

import asyncio
import concurrent.futures
import enum
import functools
import importlib.machinery
import importlib.util
import inspect
import logging
import os
import struct
import sys
import sysconfig
import threading
import types
import typing
import weakref
from types import FrameType
from typing import TypeGuard

from .._base.bounded import per_class
from .._base.describe import name_of
from .._compat.cpython import ABC_REGISTRIES, is_generated
from .._compat.frames import frame_at_depth
from .._compat.jax.versions import is_tree_node


class Author(enum.Enum):
    """Who wrote some code."""

    USER = enum.auto()
    TRACEFN = enum.auto()
    OPERATOR = enum.auto()  # tracefn's too, but acting for the user's code that called it
    JAX = enum.auto()
    NUMPY = enum.auto()
    PYTHON = enum.auto()
    LIBRARY = enum.auto()

    @property
    def is_ours(self) -> bool:
        """Whether the author is tracefn."""
        return self in (Author.TRACEFN, Author.OPERATOR)


# What tracefn is made of. These keep their author even when they run from a source checkout.
_FOUNDATIONS = {
    "tracefn": Author.TRACEFN,
    "tracefn_ipython": Author.TRACEFN,
    "jax": Author.JAX,
    "jaxlib": Author.JAX,
    "numpy": Author.NUMPY,
    "IPython": Author.LIBRARY,
}
# Any other library may keep state in its own globals, as NumPyro's handlers and Haiku's keys do. So
# a Function unrolls a loop that calls one, and a run cell leaves the call to Python. Leaving a
# library out costs time, never an answer.
_WITHOUT_GLOBAL_STATE = frozenset(
    """scipy flax equinox optax chex einops builtins math cmath operator functools itertools
    collections collections_abc dataclasses typing enum copy contextlib logging warnings abc types
    numbers weakref weakrefset jaxtyping ml_dtypes opt_einsum typing_extensions""".split()
)
# Handles on the running process. None holds a computation's data, and each leads everywhere.
_MACHINERY_TYPES = (
    types.CodeType,
    types.FrameType,
    types.TracebackType,
    types.GenericAlias,
    types.UnionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    *ABC_REGISTRIES,
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Condition,
    threading.Semaphore,
    threading.Thread,
    concurrent.futures.Executor,
    asyncio.AbstractEventLoop,
    logging.Filterer,
    logging.LoggerAdapter,
    inspect.Signature,
    inspect.Parameter,
    importlib.machinery.ModuleSpec,
)
_WEAK_CONTAINERS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
IMMUTABLE_TYPE = 1 << 8
_POINTER_BYTES = struct.calcsize("P")

operator_packages: list[str] = []
"""The packages of tracefn that rewritten code calls in place of Python's own operators."""


def _canonical(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def _prefixes(package: str) -> list[str]:
    """How the paths of a top-level package's files begin."""
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        return [_canonical(spec.origin)] if spec and spec.origin else []
    return [os.path.join(_canonical(folder), "") for folder in spec.submodule_search_locations]


@functools.cache
def _folders() -> dict[str, Author]:
    """The author of the files under each known folder. `adopt_caller` adds to it."""
    folders = {at: author for package, author in _FOUNDATIONS.items() for at in _prefixes(package)}
    # Not the roots of a virtual environment, which on Windows `site` lists: one may be the project.
    paths = sysconfig.get_paths()
    for name in ("purelib", "platlib"):
        folders[os.path.join(_canonical(paths[name]), "")] = Author.LIBRARY
    return folders | {os.path.join(_canonical(paths["stdlib"]), ""): Author.PYTHON}


@functools.lru_cache(maxsize=8192)
def author_of_file(filename: str) -> Author:
    """The author of a file. Cells, scripts and editable or uninstalled packages are the user's."""
    if filename.startswith("<"):
        is_ours = filename.startswith("<tracefn ")
        is_pythons = filename.startswith("<frozen ")
        return Author.TRACEFN if is_ours else Author.PYTHON if is_pythons else Author.USER
    path = _canonical(filename)
    folders = _folders()
    nearest = max(filter(path.startswith, folders), key=len, default="")
    is_installed = {"site-packages", "dist-packages"} & set(path[len(nearest) :].split(os.sep))
    return Author.LIBRARY if is_installed else folders.get(nearest, Author.USER)


def adopt_caller() -> None:
    """Makes the package that is calling tracefn the user's, even if it is installed."""
    frame: FrameType | None = frame_at_depth(1)
    while frame is not None and author_of(frame) in (Author.TRACEFN, Author.PYTHON):
        frame = frame.f_back
    if frame is None or author_of(frame) is not Author.LIBRARY:
        return
    package = module_of(frame).partition(".")[0]
    # A library that was only given `tracefn.jit` to call knows nothing of it.
    named = (frame.f_globals.get(name) or sys.modules.get(name) for name in frame.f_code.co_names)
    if package not in _FOUNDATIONS and any(author_of_value(value).is_ours for value in named):
        _folders().update(dict.fromkeys(_prefixes(package), Author.USER))
        for cache in (author_of_file, _author_of_code, _author_of_class):
            cache.cache_clear()


def _author_of_module(name: object) -> Author:
    if not isinstance(name, str):
        return Author.LIBRARY
    package = name.partition(".")[0]
    if package == "__main__":
        return Author.USER
    for known in (name, package):
        if filename := getattr(sys.modules.get(known), "__dict__", {}).get("__file__"):
            return author_of_file(filename)
    return Author.PYTHON if package in sys.stdlib_module_names else Author.USER


@functools.lru_cache(maxsize=8192)
def _author_of_code(module: str, filename: str) -> Author:
    author = author_of_file(filename)
    if author is Author.USER and filename.startswith("<") and module in sys.modules:
        author = _author_of_module(module)  # It was compiled from text, perhaps by a library.
    is_operator = author is Author.TRACEFN and module.startswith(tuple(operator_packages))
    return Author.OPERATOR if is_operator else author


@functools.lru_cache(maxsize=512)
def _author_of_class(kind: type) -> Author:
    author = _author_of_module(kind.__module__)
    is_compiled = kind.__flags__ & IMMUTABLE_TYPE  # The module that it names may not exist.
    return Author.LIBRARY if is_compiled and author is Author.USER else author


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def author_of(frame: FrameType) -> Author:
    """The author of the code that a frame is running."""
    return _author_of_code(module_of(frame), frame.f_code.co_filename)


def author_of_value(value: object) -> Author:
    """The author of a function, a class or a module, and for anything else that of its class."""
    if type(value) is types.FunctionType:
        if is_generated(value):
            return Author.PYTHON
        return _author_of_code(str(value.__globals__.get("__name__")), value.__code__.co_filename)
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        filename = vars(value).get("__file__")
        return author_of_file(filename) if filename else _author_of_module(vars(value)["__name__"])
    if kind is types.BuiltinFunctionType and isinstance(value, types.BuiltinFunctionType):
        author = _author_of_module(value.__module__ or type(value.__self__).__module__)
        return Author.LIBRARY if author is Author.USER else author
    return _author_of_class(value if issubclass(kind, type) else kind)


def is_outside_jax(code: types.CodeType) -> bool:
    """Whether code is neither JAX's nor tracefn's, so that what it does in a trace may matter."""
    return author_of_file(code.co_filename) not in (Author.JAX, Author.TRACEFN)


def is_user_file(filename: str) -> bool:
    return author_of_file(filename) is Author.USER


def is_users(value: object) -> bool:
    """Whether the user wrote this function, class or module, or the class of this object."""
    return author_of_value(value) is Author.USER


def is_user_function(value: object) -> TypeGuard[types.FunctionType]:
    return isinstance(value, types.FunctionType) and is_user_file(value.__code__.co_filename)


def intercepts_lookups(value: object) -> bool:
    """Whether even `isinstance` or `hasattr` on `value` may run the user's code, as on a proxy."""
    return _has_lookup_hooks(type(value))


@per_class
def _has_lookup_hooks(kind: type) -> bool:
    def users(base: type, *names: str) -> bool:
        return any(is_user_function(vars(base).get(name)) for name in names)

    metaclass = kind if issubclass(kind, type) else type(kind)
    if any(users(base, "__getattr__", "__getattribute__") for base in metaclass.__mro__):
        return True
    bases = kind.__mro__[:-1]
    return any("__class__" in vars(base) or users(base, "__getattribute__") for base in bases)


def package_of(value: object) -> str:
    """The top-level package that defines a class or function."""
    module = getattr(value, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def extends_a_library(kind: type) -> bool:
    """Whether a library's methods may read the attributes of the objects of a user's class."""
    return any(author_of_value(base) not in (Author.USER, Author.PYTHON) for base in kind.__mro__)


def may_keep_global_state(module: str) -> bool:
    """Whether calling a library's module may change its own globals, which nothing watches."""
    is_known = _author_of_module(module) in (Author.JAX, Author.NUMPY, Author.TRACEFN)
    return not is_known and module.partition(".")[0] not in _WITHOUT_GLOBAL_STATE


def is_machinery(value: object) -> bool:
    """Whether `value` serves the running of a program, and holds none of its data."""
    if type(value) is dict:
        name = value.get("__name__")
        module = sys.modules.get(name) if type(name) is str else None
        return value is sys.modules or value is getattr(module, "__dict__", None)
    return _is_machinery_type(type(value)) or is_standard_output(value)


def is_replaceable_machinery(value: object) -> bool:
    """Whether `value` is machinery whose replacement by another cannot change a result.

    A lock is. A method such as `str.upper` is not, nor is what has a value, as an `ArraySpec` has.
    """
    kind: typing.Any = type(value)
    is_method = kind is types.MethodDescriptorType or kind is types.WrapperDescriptorType
    return is_machinery(value) and not is_method and kind.__hash__ in (None, object.__hash__)


def is_standard_output(value: object) -> bool:
    return (
        value is sys.stdout
        or value is sys.stderr
        or value is sys.__stdout__
        or value is sys.__stderr__
    )


@per_class
def _is_machinery_type(kind: type) -> bool:
    is_annotation = sys.modules.get(kind.__module__) is typing
    is_ours = _author_of_class(kind).is_ours and not is_tree_node(kind)
    return is_ours or is_annotation or issubclass(kind, _MACHINERY_TYPES)


def is_published(value: object) -> bool:
    """Whether `value` is a callable that a library offers under its own name, such as `jnp.sum`."""
    if not callable(value) or isinstance(value, types.MethodType):
        return False
    stored = getattr(value, "__dict__", {})
    is_function = isinstance(value, types.FunctionType)
    home = value.__module__ if is_function else stored.get("__module__")
    name = value.__qualname__ if is_function else stored.get("__name__")  # type: ignore[attr-defined]
    found: object = sys.modules.get(home) if isinstance(home, str) else None
    if found is None or not isinstance(name, str) or is_users(found):
        return False
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is value


def library_globals(kind: type) -> set[int]:
    """The ids of the objects of a library's class that its own module or classes keep.

    Such an object is one of the library's globals, as a kernel or a registry is.
    """
    homes = [sys.modules.get(base.__module__) for base in kind.__mro__[:-1]]
    namespaces = map(vars, filter(None, [*homes, *kind.__mro__[:-1]]))
    return {id(x) for names in namespaces for x in list(names.values()) if type(x) is kind}


def is_weak_registry(value: object) -> bool:
    """Whether `value` holds only weak references, as a library's list of its data's users does."""
    if type(value) in (list, set) and isinstance(value, list | set):
        return bool(value) and all(isinstance(item, weakref.ref) for item in value)
    return issubclass(type(value), _WEAK_CONTAINERS)


@per_class
def has_hidden_state(kind: type) -> bool:
    """Whether instances of `kind` keep more than their attributes, as those written in C do."""
    with_slots = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    slots = sum(type(x) is types.MemberDescriptorType for own in with_slots for x in own.values())
    pointers = slots + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * _POINTER_BYTES


def is_compiled_function(value: object) -> bool:
    """Whether `value` is a function or method that is not written in Python, such as a ufunc."""
    return callable(value) and has_hidden_state(type(value)) and name_of(value) is not None


@per_class
def is_constant_type(kind: type) -> bool:
    """Whether `kind` is written in C and hashed by value, like a date, and so cannot change."""
    hashing = inspect.getattr_static(kind, "__hash__")
    return isinstance(hashing, types.WrapperDescriptorType) and hashing.__objclass__ is not object


@functools.lru_cache(maxsize=512)
def uses_jax(module_name: str | None) -> bool:
    """Whether a module has imported some of JAX, and so may trace a function that it is given."""
    module = sys.modules.get(module_name or "")
    values = list(vars(module).values()) if isinstance(module, types.ModuleType) else []
    imported = (x for x in values if type(x) in (types.ModuleType, types.FunctionType))
    return any(author_of_value(x) is Author.JAX for x in imported)
