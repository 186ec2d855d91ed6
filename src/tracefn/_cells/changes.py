"""Refuses a run cell that changes the notebook's objects.

Such a change would happen once, while tracing, and not on later runs. It is undone, and raises.
"""

import io
import re
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._api.function import Function
from .._base.compat import is_tree_node
from .._objects.classify import Author, author_of_value, is_machinery, is_users
from .._objects.containers import is_flax_node, is_flax_variable
from .._objects.library_objects import LibraryData
from .._objects.places import Attributes, ClassAttributes, Items, Place
from .._objects.snapshots import DeepSnapshot
from .._objects.source_lines import calling_line
from .._objects.walk import global_names, referents
from .reach import OPAQUE, is_globals

_OBJECTS_WATCHED = 500_000


class NotebookSnapshot(DeepSnapshot):
    """The objects that a cell's plain code could change. Each label starts with a notebook name.

    A Function's or a jitted function's own side effects are its own affair.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        namespace: dict[str, object],
        arguments: Collection[str],
    ) -> None:
        self._arguments = arguments
        self.notebook = Items(namespace, "")
        self.names: dict[int, str] = {}
        """The notebook's name that leads to each object."""
        self._bindings: dict[str, object] = {}
        """The globals that helpers use, and could rebind."""
        super().__init__(roots.items(), _OBJECTS_WATCHED)

    def visit(self, label: str, value: object) -> None:
        name = self.names[id(value)] = _notebook_name(label)
        # What is done to an NNX module that is an argument is repeated by each call.
        if is_machinery(value) or (is_flax_node(type(value)) and name in self._arguments):
            return
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise ValueError(
                f"The cell reads `{name}`, which is or holds an iterator. A traced cell would "
                "advance it only once: take the next item in another cell."
            )
        if not (isinstance(value, (*OPAQUE, Function)) or is_globals(value)):
            super().visit(name, value)

    def visit_object(self, label: str, value: object) -> None:
        kind: Any = type(value)
        if isinstance(value, type):
            if is_users(value):
                self.enter(ClassAttributes(value, label))
        elif is_users(kind):
            self.enter(Attributes(value, label), lambda key: not str(key).startswith("__"))
            self.reach(label, [kind])
        elif not (is_flax_variable(kind) or _is_constant(value)):
            self.enter(LibraryData(value, label), lambda key: not str(key).startswith("__"))
        if isinstance(value, types.FunctionType) and value.__globals__ is self.notebook.owner:
            self.reach(label, referents(value))
            for name in sorted(global_names(value.__code__)):
                self._bindings[name] = self.notebook.get(name)
                self.reach(name, [self._bindings[name]])

    def bind(self, name: str, value: object) -> None:
        """Rebinds a global of the notebook without that counting as a change."""
        self._bindings[name] = value
        self.notebook.write(name, value)

    def refuse_changes(self) -> None:
        changed = [str(place) for place in self.changes() if not _is_bookkeeping(place)]
        changed += [text.split("`")[1] for text in [self.other_change()] if text]
        changed += sorted(n for n, x in self._bindings.items() if self.notebook.get(n) is not x)
        if not changed:
            return
        self.restore()
        for name, value in self._bindings.items():
            self.notebook.write(name, value)
        raise _refusal(_notebook_name(changed[0]))

    def refuse_store(self, value: object, but: Collection[str]) -> None:
        """Before an assignment into `value`, since a library's object may not be restorable."""
        kind, name = type(value), self.names.get(id(value))
        if name is None or name in but or is_users(kind) or is_tree_node(kind):
            return
        if not (isinstance(value, (*OPAQUE, type, types.FunctionType)) or is_machinery(value)):
            raise _refusal(name)


def _refusal(name: str) -> ValueError:
    return ValueError(
        f"The cell changes the notebook's `{name}` in place at {calling_line()}, which a traced "
        f"cell cannot repeat. Assign a new value to `{name}`, or do this in another cell."
    )


def _is_constant(value: object) -> bool:
    """As JAX's own objects are, and the functions of other libraries."""
    return author_of_value(type(value)) is Author.JAX or isinstance(value, types.FunctionType)


def _notebook_name(label: str) -> str:
    return re.split(r"[.\[]", label)[0]


def _is_bookkeeping(place: Place) -> bool:
    return isinstance(place.holder, Attributes) and str(place.key).startswith("__")
