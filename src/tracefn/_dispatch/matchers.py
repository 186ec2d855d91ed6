"""Code written for one kind of call, which takes its arguments apart with no tree or key built.

JAX sorts every dict, builds a tree and compares it. Looking up known keys takes a third as long.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from .._execution.compiles import ENTRY_FILE

Matcher = Callable[[tuple[object, ...], Mapping[str, object]], Any]
"""Takes a call's arguments. Gives the result of its route, or `MISS`."""
MISS: object = object()

_SOURCE = """\
def match(args, kwargs):
    try:
        {tests}
    except Exception:
        return MISS
{ending}
"""


class Ending(NamedTuple):
    """What a matcher does with the `{leaves}` that it has found, and the names that this uses."""

    source: str
    names: Mapping[str, object]

    @classmethod
    def calling(cls, route: Callable[[Sequence[object], object], object]) -> "Ending":
        return cls("    return route(({leaves}), None)", {"route": route})


class _Writer:
    """Collects the statements of one matcher. Every value is named, and none is spelt out."""

    def __init__(self, array_type: object) -> None:
        self.lines: list[str] = []
        self.leaves: list[str] = []
        self.namespace: dict[str, Any] = {"MISS": MISS, "array": array_type}
        self.namespace["one_level"] = jax.tree_util.default_registry.flatten_one_level
        self._names: Iterator[str] = (f"v{number}" for number in itertools.count())

    def _constant(self, value: object) -> str:
        name = next(self._names)
        self.namespace[name] = value
        return name

    def refuse_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISS")

    def unpack(self, source: str, count: int) -> list[str]:
        names = list(itertools.islice(self._names, count))
        self.lines.append(f"[{', '.join(names)}] = {source}")
        return names

    def look_up(self, source: str, keys: Sequence[object]) -> list[str]:
        self.refuse_if(f"len({source}) != {len(keys)}" if keys else source)
        names = list(itertools.islice(self._names, len(keys)))
        for name, key in zip(names, keys, strict=True):
            self.lines.append(f"{name} = {source}[{self._constant(key)}]")
        return names

    def match(self, name: str, value: Any, tree: jax.tree_util.PyTreeDef) -> None:
        """Requires that `name` has this `tree`, and leaves of the types that `value` has."""
        kind = type(value)
        is_leaf = tree.node_data() is None
        if is_leaf:
            self.leaves.append(name)
        if kind is self.namespace["array"]:
            aval = self._constant(value.aval)
            differs = f"{name}.aval is not {aval} and {name}.aval != {aval}"
            return self.refuse_if(f"type({name}) is not array or {differs}")
        self.refuse_if(f"type({name}) is not {self._constant(kind)}")
        if is_leaf or value is None:
            return None
        if kind is dict:
            names = self.look_up(name, keys := sorted(value))
            children = [value[key] for key in keys]
        elif kind in (tuple, list):
            names, children = self.unpack(name, len(value)), value
        else:
            children, static = self.namespace["one_level"](value)
            found, found_static = self.unpack(f"one_level({name})", 2)
            self.refuse_if(f"not {found_static} == {self._constant(static)}")
            names = self.unpack(found, len(tree.children()))
        for child in zip(names, children, tree.children(), strict=True):
            self.match(*child)
        return None


def matcher_for(
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    trees: Mapping[int | str, jax.tree_util.PyTreeDef],
    array_type: object,
    ending: Ending,
) -> Matcher:
    """One that hands `ending` the leaves of calls like this one, in the order of `trees`.

    Raises RecursionError for arguments that nest deeper than Python's stack.
    """
    writer = _Writer(array_type)
    names = [*writer.unpack("args", len(args)), *writer.look_up("kwargs", list(kwargs))]
    given = dict(zip([*range(len(args)), *kwargs], names, strict=True))
    for source, tree in trees.items():
        writer.match(
            given[source], args[source] if isinstance(source, int) else kwargs[source], tree
        )
    leaves = "".join(f"{name}, " for name in writer.leaves)
    tests = "\n        ".join(writer.lines)
    text = _SOURCE.format(tests=tests, ending=ending.source.format(leaves=leaves))
    writer.namespace.update(ending.names)
    exec(compile(text, ENTRY_FILE, "exec"), writer.namespace)
    return writer.namespace.pop("match")
