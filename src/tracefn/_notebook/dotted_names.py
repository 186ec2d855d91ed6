"""Resolves a name that the user gave to a command, such as `step` or `model.step`."""

import inspect
from typing import Any

from .._api.function import Function
from .._objects.attributes import ABSENT
from .._objects.reach import is_jit_wrapper


class DottedName:
    """A notebook's variable, or a chain of attributes that starts at one.

    `model.step` stands for the attribute of `model`. But if `step` is a method under plain `jit`,
    it stands for the attribute of the class, since all of the class's objects share its traces.
    """

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self._namespace = namespace
        self._name = name
        self._path, _, self._attribute = name.rpartition(".")
        self._parent = DottedName(namespace, self._path).value() if self._path else None
        """The object before the last dot."""
        self._stored = inspect.getattr_static(self._parent, self._attribute, ABSENT)
        """The attribute as it is stored: a `staticmethod`, say, and not the function in it."""

    def _class_of_jitted_method(self) -> type | None:
        """Returns the class that defines the attribute, if that is a method under plain `jit`."""
        kind = self._parent if isinstance(self._parent, type) else type(self._parent)
        homes = (base for base in kind.__mro__ if vars(base).get(self._attribute) is self._stored)
        home = next(homes, None)
        member = getattr(home, self._attribute, None)
        is_jitted = isinstance(self._stored, classmethod) or is_jit_wrapper(member)
        return home if is_jitted and not isinstance(member, Function) else None

    def value(self) -> Any:
        """Returns what the name stands for, or `ABSENT`."""
        if not self._path:
            return self._namespace.get(self._name, ABSENT)
        return getattr(self._class_of_jitted_method() or self._parent, self._attribute, ABSENT)

    def method(self) -> Function | None:
        """Returns the Function that the class has, if the name is that of an object's method."""
        found = getattr(type(self._parent), self._attribute, None)
        return found if isinstance(found, Function) else None

    def assignment(self, decorator: str) -> str:
        """Returns a line that applies `decorator` to a function which was jitted by assignment.

        For the name `f` and `@tracefn.jit(pad=True)`, that is
        `f = tracefn.jit(f.__wrapped__, pad=True)`.
        """
        target = self._name
        if self._class_of_jitted_method() and not isinstance(self._parent, type):
            target = f"type({self._path}).{self._attribute}"
        maker, _, options = decorator.removeprefix("@").removesuffix(")").partition("(")
        arguments = ", ".join(filter(None, [f"{target}.__wrapped__", options]))
        value = f"{maker}({arguments})"
        if isinstance(self._stored, staticmethod | classmethod):
            value = f"{type(self._stored).__name__}({value})"
        return f"{target} = {value}"
