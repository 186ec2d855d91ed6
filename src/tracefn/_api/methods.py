"""A Function as a method: which objects get a trace cache of their own.

`obj.step` gives a bound Function, which keeps `obj` alive and is usually dropped after one call.
What must last from call to call is in a `Method`, which the class's Function keeps for as long as
`obj` lives. So the traces neither keep the object alive nor show up among its attributes.
"""

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from .._base.events import Cause
from .._compat.jax.versions import is_tree_node
from .._dispatch.definition import Definition
from .._dispatch.trace_cache import TraceCache
from .._objects.keys import is_frozen, reference


class Method:
    """The lasting state of one object's method. `attributes` are those of the unbound Function."""

    __slots__ = ("attributes", "bound", "cache")

    def __init__(self, cache: TraceCache, attributes: dict[str, Any]) -> None:
        self.cache = cache
        self.bound: Callable[[], Any] = lambda: None
        """A weak reference to the latest bound Function, so that `obj.step is obj.step`."""
        signature = attributes["__signature__"]
        if signature is not None and signature.parameters:
            first, *rest = signature.parameters.values()
            if first.kind is not first.VAR_POSITIONAL:
                signature = signature.replace(parameters=rest)
        self.attributes = attributes | {"__signature__": signature}
        """The `__dict__` of each bound Function."""


def add_method(
    methods: dict[int, Method], instance: object, unbound: TraceCache, attributes: dict[str, Any]
) -> Method:
    """Gives `instance` a cache like `unbound`, and keeps it in `methods` while `instance` lives."""
    shared = unbound.definition
    own = Definition(shared.fn, shared.name, shared.options, reference(instance))
    own.switch.on = shared.switch.on
    if shared.log.history.signatures:
        kind = type(instance).__name__
        own.lineage.origin = Cause("identity", "self", f"<{kind}>", f"another <{kind}>")
    method = methods.setdefault(id(instance), Method(TraceCache(own, unbound), attributes))
    if type(instance).__weakrefoffset__:
        weakref.finalize(instance, methods.pop, id(instance), None).atexit = False
    return method


def binds_to_objects(definition: Definition) -> bool:
    """Whether the body takes `self`. Under `tracefn.jit` any callable does, as under `jax.jit`."""
    fn = definition.fn
    never_binds = isinstance(fn, functools.partial | types.MethodType | staticmethod)
    return definition.options.jit is not None or (hasattr(type(fn), "__get__") and not never_binds)


def passes_object_as_argument(definition: Definition, instance: object) -> bool:
    """Whether a method's object is an argument like any other, without a cache of its own."""
    kind = type(instance)
    is_value = is_frozen(kind) or isinstance(instance, tuple) or is_tree_node(kind)
    return is_value or definition.options.jit is not None
