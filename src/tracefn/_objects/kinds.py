"""Tells data from a library's machinery, and what Python can show from what it cannot."""

import contextlib
import dis
import functools
import gc
import io
import itertools
import operator
import struct
import sys
import types
import weakref

from .._base.bounded import per_class
from .._base.compat import is_tree_node
from .ownership import is_users, package_of
from .places import ABSENT, Attributes, Contents, slots_of, stored_on_class

# Their objects are handles, locks, caches and output. None is part of a computation, and through
# any of them the whole process can be reached.
_MACHINERY_PACKAGES = frozenset(
    """tracefn tracefn_ipython logging threading _thread multiprocessing concurrent asyncio _asyncio
    typing typing_extensions abc _abc warnings importlib _frozen_importlib
    _frozen_importlib_external inspect unittest _pytest IPython ipykernel ipywidgets traitlets zmq
    tqdm rich loguru matplotlib jaxtyping beartype pydantic_core""".split()
)
_INTERPRETER_TYPES = (
    types.CodeType,
    types.FrameType,
    types.TracebackType,
    types.GenericAlias,
    types.UnionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_MUTATORS = frozenset(
    """fill sort put copyto shuffle resize partition place putmask fill_diagonal put_along_axis
    setitem __setitem__ set_item""".split()
)
ANY_NAME = "*"
_POINTER_BYTES = struct.calcsize("P")


def is_machinery(value: object) -> bool:
    """Whether `value` serves the running of a program, and holds none of its data."""
    kind = type(value)
    if type(value) is dict:
        return "__builtins__" in value
    if kind.__module__ == "_thread" and kind.__name__ == "_local":
        return False
    if issubclass(kind, _INTERPRETER_TYPES):
        return True
    if issubclass(kind, io.IOBase):
        return any(value is s for s in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
    return package_of(kind) in _MACHINERY_PACKAGES and not is_tree_node(kind)


def is_cache_name(name: object) -> bool:
    """Whether a library's attribute or variable is named as a cache is."""
    return isinstance(name, str) and ("cache" in name.lower() or "memo" in name.split("_"))


def is_published(value: object) -> bool:
    """Whether it is a callable that a library offers under its own name, such as `jnp.sum`."""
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


@per_class
def has_hidden_state(kind: type) -> bool:
    """Whether its objects keep more than their attributes, as those written in C do."""
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * _POINTER_BYTES


def is_compiled_function(value: object) -> bool:
    """Whether it is a function or a method that is not written in Python, such as a ufunc."""
    return callable(value) and has_hidden_state(type(value)) and hasattr(value, "__name__")


@per_class
def is_constant_type(kind: type) -> bool:
    """Whether it is written in C and hashed by value, like a date, and so cannot change."""
    hashing = stored_on_class(kind, "__hash__")
    return isinstance(hashing, types.WrapperDescriptorType) and hashing.__objclass__ is not object


def progress_of(iterator: object) -> object:
    """Something that differs once a built-in iterator has advanced."""
    frame = getattr(iterator, "gi_frame", None)
    return (
        operator.length_hint(iterator, -1),
        frame and frame.f_lasti,
        repr(iterator) if isinstance(iterator, itertools.count) else None,
        [id(item) for item in gc.get_referents(iterator) if not isinstance(item, types.FrameType)],
    )


@functools.lru_cache(maxsize=1024)
def writes_in_place(code: types.CodeType) -> frozenset[str]:
    """The names whose NumPy arrays `code` may change. With `ANY_NAME`, it may change any."""
    names: set[str] = set()
    updates = False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        is_mutator = operation.startswith("LOAD_") and isinstance(name, str) and name in _MUTATORS
        has_out = isinstance(name, tuple) and "out" in name
        if operation in ("STORE_SUBSCR", "STORE_SLICE") or is_mutator or has_out:
            names.add(ANY_NAME)
        elif operation.startswith("STORE_") and updates:
            names.add(ANY_NAME if operation.startswith("STORE_FAST") else name)
        # Converted code does `a += b` through an operator of ours.
        updates |= name == "in_place" or (operation == "BINARY_OP" and "=" in instruction.argrepr)
        updates &= not operation.startswith("STORE_")
    inner = (part for part in code.co_consts if isinstance(part, types.CodeType))
    return frozenset(names.union(*map(writes_in_place, inner)))


class LibraryData(Attributes):
    """The attributes of a library's object, with the fields of one in C, and without caches."""

    def read(self) -> Contents:
        contents = super().read() | self._fields()
        return {
            name: part
            for name, part in contents.items()
            if not (is_cache_name(name) or is_weak_registry(part))
        }

    def _fields(self) -> Contents:
        """Those that the object stores, as against working them out on request."""
        owner, found = self.owner, {}
        for name in _field_names(type(owner)):
            with contextlib.suppress(Exception):
                found[name] = getattr(owner, name)
        held = set(map(id, gc.get_referents(owner))) if found else set()
        return {name: part for name, part in found.items() if id(part) in held and part is not None}

    def write(self, key: str, value: object) -> None:
        if key in _field_names(type(self.owner)):
            setattr(self.owner, key, None if value is ABSENT else value)
        else:
            super().write(key, value)


@per_class
def _field_names(kind: type) -> frozenset[str]:
    if hasattr(kind, "__next__") or package_of(kind) in ("builtins", "numpy"):
        return frozenset()
    fields = types.GetSetDescriptorType | types.MemberDescriptorType
    names = {n for base in kind.__mro__ for n, x in vars(base).items() if isinstance(x, fields)}
    own = {name for name in names - slots_of(kind).keys() if not name.startswith("__")}
    return frozenset(name for name in own if has_hidden_state(kind) and not is_cache_name(name))


def is_weak_registry(value: object) -> bool:
    """Whether it is a library's list of who uses its data, which grows with every use."""
    if type(value) not in (list, set):
        return False
    return bool(value) and all(isinstance(item, weakref.ref) for item in value)  # type: ignore[attr-defined]
