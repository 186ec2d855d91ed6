"""Library settings: the numbers, strings and flags that a library keeps in its own globals.

    somelib.set_precision(3)  # This assigns somelib's global `PRECISION`.

The guard builder never reads a library's bytecode. So when a library's function starts during a
trace, the trace monitor lists the settings that it names. Those that the run leaves as they were
are guarded. One that it changes is the library's bookkeeping, such as a counter for unique names.
"""

import types
from collections.abc import Collection, Iterator

from ..._objects.attributes import instance_attributes
from ..._objects.classify import Author, author_of_value
from ..._objects.keys import PLAIN_TYPES
from ..._objects.storage.holders import Items
from ..._objects.storage.places import Place

_DEEPEST = 3
# A dict of options is read by computed keys, so all of it counts. A longer one is a table of data.
_MOST_OPTIONS = 32


def settings_named_by(frame: types.FrameType) -> Iterator[Place]:
    """The settings that the code in `frame` names, with the places that lead to each."""
    code = frame.f_code
    names = {*code.co_names, *(x for x in code.co_consts if type(x) is str)}
    holder = Items(frame.f_globals, str(frame.f_globals.get("__name__")))
    return _settings_in(holder, names.intersection(holder.owner), names, _DEEPEST)


def _settings_in(
    holder: Items, keys: Collection[object], names: set[str], depth: int
) -> Iterator[Place]:
    """Yields the settings under some `keys` of `holder`, going down by `names`."""
    for key in keys:
        value = holder.get(key)
        if type(value) in PLAIN_TYPES:
            yield Place(holder, key)
        elif depth > 1 and (contents := _contents(value)):
            is_options = contents is value and len(contents) <= _MOST_OPTIONS
            inner_keys = list(contents) if is_options else dict.keys(contents) & names
            inner = Items(contents, f"{holder.label}.{key}")
            if found := list(_settings_in(inner, inner_keys, names, depth - 1)):
                yield from (Place(holder, key), *found)


def _contents(value: object) -> dict[str, object]:
    """The items of a dict, or the attributes of a library's module, object or namespace."""
    if issubclass(type(value), dict):
        return value  # type: ignore[return-value]
    is_data = author_of_value(value) is Author.LIBRARY and not callable(value)
    return instance_attributes(value) if is_data or type(value) is types.SimpleNamespace else {}
