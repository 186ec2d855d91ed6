"""One way to read and write variables, attributes and items, without running the user's code."""

import collections
import functools
import types
from collections.abc import Iterable
from typing import Any

from .ownership import package_of


class _Missing:
    """What a place holds when it does not exist."""


MISSING: Any = _Missing()


class Holder:
    """Something that holds values under keys."""

    def __init__(self, owner: Any, label: str) -> None:
        self.owner = owner
        self.label = label

    def read(self) -> dict[Any, Any]:
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def name(self, key: Any) -> str:
        """How the user would spell the place."""
        return f"{self.label}.{key}"

    def is_cache(self, key: Any) -> bool:
        """Whether the place may be emptied without anyone noticing."""
        return False

    def order_matters(self) -> bool:
        return True

    def restore(self, before: dict[Any, Any], now: dict[Any, Any]) -> None:
        for key in {**before, **now}:
            if before.get(key, MISSING) is not now.get(key, MISSING):
                self.write(key, before.get(key, MISSING))


class Cell(Holder):
    def read(self) -> dict[Any, Any]:
        try:
            return {None: self.owner.cell_contents}
        except ValueError:
            return {}

    def write(self, key: Any, value: Any) -> None:
        self.owner.cell_contents = value
        if value is MISSING:
            del self.owner.cell_contents

    def name(self, key: Any) -> str:
        return self.label


class Items(Holder):
    def __init__(self, owner: Any, label: str) -> None:
        super().__init__(owner, label)
        # An OrderedDict keeps a second table, which `dict`'s methods would leave behind.
        ordered = isinstance(owner, collections.OrderedDict)
        self._base: Any = collections.OrderedDict if ordered else dict

    def read(self) -> dict[Any, Any]:
        return dict(self._base.items(self.owner))

    def write(self, key: Any, value: Any) -> None:
        if value is not MISSING:
            self._base.__setitem__(self.owner, key, value)
        elif dict.__contains__(self.owner, key):
            self._base.__delitem__(self.owner, key)

    def name(self, key: Any) -> str:
        return f"{self.label}[{key!r}]" if isinstance(key, str | int) else f"{self.label}[...]"

    def restore(self, before: dict[Any, Any], now: dict[Any, Any]) -> None:
        super().restore(before, now)
        if list(self.read()) != list(before):
            for key, value in before.items():
                self.write(key, MISSING)
                self.write(key, value)


class Attributes(Items):
    """An object's `__dict__`."""

    def __init__(self, owner: dict[str, Any], label: str, instance: Any) -> None:
        super().__init__(owner, label)
        self._type = type(instance)

    def name(self, key: Any) -> str:
        return f"{self.label}.{key}"

    def is_cache(self, key: Any) -> bool:
        return isinstance(getattr(self._type, str(key), None), functools.cached_property)

    def order_matters(self) -> bool:
        # Flax's transformations set a module's attributes again, in sorted order.
        return not any(package_of(base) == "flax" for base in self._type.__mro__)


class Globals(Holder):
    """Some of a module's variables."""

    def __init__(self, owner: dict[str, Any], prefix: str, names: Iterable[str]) -> None:
        super().__init__(owner, prefix)
        self._names = names

    def read(self) -> dict[Any, Any]:
        return {name: self.owner[name] for name in self._names if name in self.owner}

    def write(self, key: Any, value: Any) -> None:
        self.owner[key] = value
        if value is MISSING:
            del self.owner[key]

    def name(self, key: Any) -> str:
        return f"{self.label}{key}"


class ListItems(Holder):
    def read(self) -> dict[Any, Any]:
        return dict(enumerate(list.__iter__(self.owner)))

    def write(self, key: Any, value: Any) -> None:
        if value is MISSING:
            list.__delitem__(self.owner, slice(key, None))
        else:
            list.__setitem__(self.owner, slice(key, key + 1), [value])

    def name(self, key: Any) -> str:
        return f"{self.label}[{key}]"


class Slots(Holder):
    def __init__(self, owner: Any, label: str) -> None:
        super().__init__(owner, label)
        self._members = {
            name: member
            for base in type(owner).__mro__
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        }

    def read(self) -> dict[Any, Any]:
        contents = {}
        for name, member in self._members.items():
            try:
                contents[name] = member.__get__(self.owner)
            except AttributeError:
                continue
        return contents

    def write(self, key: Any, value: Any) -> None:
        self._members[key].__set__(self.owner, value)
        if value is MISSING:
            self._members[key].__delete__(self.owner)


class ClassAttributes(Holder):
    def read(self) -> dict[Any, Any]:
        # Python and its libraries cache things on a class, under special names.
        return {
            name: value
            for name, value in vars(self.owner).items()
            if not name.endswith("__") or isinstance(value, types.FunctionType)
        }

    def write(self, key: Any, value: Any) -> None:
        if value is MISSING:
            type.__delattr__(self.owner, key)
        else:
            type.__setattr__(self.owner, key, value)


class Place:
    """A variable, attribute or item. Equal places may come from different snapshots."""

    __slots__ = ("holder", "key")

    def __init__(self, holder: Holder, key: Any = None) -> None:
        self.holder = holder
        self.key = key

    def __hash__(self) -> int:
        return hash((id(self.holder.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Place)
            and self.holder.owner is other.holder.owner
            and self.key == other.key
        )

    def __str__(self) -> str:
        return self.holder.name(self.key)

    def get(self) -> Any:
        return self.holder.read().get(self.key, MISSING)

    def set(self, value: Any) -> None:
        self.holder.write(self.key, value)
