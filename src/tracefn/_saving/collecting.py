"""Chooses the traces to save. Any tracing for that happens apart from the Function's own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from .._api.function import Function
from .._base.jax_settings import NAMES, Settings, current_settings
from .._dispatch.definition import Definition
from .._dispatch.signature_traces import Entry
from .._dispatch.trace_cache import Dispatcher
from .._dispatch.trials import _without_effects
from .._execution.runner import Runner
from .._shapes.symbolic import Range
from .._signatures.generalizing import has_unknown_layout, ways_to_name_sizes
from .._signatures.leaf_types import LiteralType, OuterSize
from .._signatures.signature import Signature
from .sizes import conditions_of, excluded_sizes
from .values import Unsavable

_MOST_EXTRA_TRACES = 8


@contextlib.contextmanager
def settings_of(signature: Signature) -> Iterator[None]:
    """JAX's settings as they were when `signature` was traced."""
    *flags, mesh, _ = signature.settings
    if not mesh.empty or any(leaf.on_mesh is not None for _, leaf in signature.arrays()):
        raise Unsavable(
            "it was traced on a mesh, and a file holds programs for one device. Trace it outside "
            "`jax.set_mesh`, on specs, and save that ConcreteFunction."
        )
    with contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.set_mesh(None))
        for name, then, now in zip(NAMES, flags, current_settings(), strict=False):
            if then != now:
                manager = getattr(jax, name.removeprefix("jax_"), None)
                if manager is None:
                    raise Unsavable(f"it was traced with {name}={then}. Set that again to save it.")
                stack.enter_context(manager(then))
        yield


def _private(original: Definition) -> Definition:
    options = dataclasses.replace(original.options, max_traces=None)
    definition = Definition(original.fn, original.name, options, original.instance)
    definition.ledger.is_private, definition.has_traced = True, original.has_traced
    return definition


def _trace(original: Definition, signature: Signature, ranges: Mapping[str, Range]) -> Runner:
    with settings_of(signature), _without_effects():
        return _private(original).trace(signature, [], None, ranges=ranges)


def entries_of(function: Function) -> list[Entry]:
    """The signatures that a call from outside any trace could have, each as it would trace now."""
    entries = [concrete._entry for concrete in function.concrete_functions]
    entries = [entry for entry in entries if can_be_called(entry.signature)]
    entries = [e for e in entries if not any(leaf.is_dead for _, leaf in e.signature.objects())]
    if entries:
        return [entry if _is_current(entry) else _retraced(entry) for entry in entries]
    definition = _private(function._definition)
    try:
        request = definition.describe(function._prefix, {}, specs=True)
    except TypeError:
        raise Unsavable(
            "it has no traces. Call it, or its `get_concrete_function`, for each signature that "
            "you need, or give it an `input_signature`."
        ) from None
    # This may be the body's first run, whose effects, such as setting up Variables, have to stay.
    return [Dispatcher(definition).concrete_for(request)._entry]


def can_be_called(signature: Signature) -> bool:
    """False for a signature that exists only inside one enclosing trace or named `vmap`."""
    sizes = [size for _, leaf in signature.arrays() for size in leaf.shape or ()]
    sizes += [leaf.key for leaf in signature.types if isinstance(leaf, LiteralType)]
    return not _named_axes(signature.settings) and not any(isinstance(s, OuterSize) for s in sizes)


def _named_axes(settings: Settings) -> Any:
    return settings[NAMES.index("named axes")]


def _is_current(entry: Entry) -> bool:
    """Whether the body would trace today as it did then."""
    guards = entry.guards
    if guards is None or guards.hold():
        return True
    try:
        return not guards.changes(guards.again(entry.definition.body(), entry.signature))
    except ReferenceError:
        return False


def _retraced(stale: Entry) -> Entry:
    entry = Entry(stale.definition, stale.signature)
    for runner in stale.runners:
        signature = runner.trace.signature
        try:
            entry.runners.append(_trace(stale.definition, signature, runner.trace.ranges))
        except Exception:
            if not signature.is_general:  # Otherwise the body may just have come to need a size.
                raise
    return entry


def extra_runners(entry: Entry) -> list[Runner]:
    """Traces for sizes at which the Function would trace again, which a loaded one cannot do."""
    lost = any(leaf.get() is None for _, leaf in entry.signature.objects())
    if not entry.signature.is_general or entry.version or lost or not _is_current(entry):
        return []
    tried = {runner.trace.signature for runner in entry.runners}
    wanted = [case for runner in entry.runners for case in _special_cases(runner)]
    if not has_unknown_layout(entry.signature):
        wanted.insert(0, (next(ways_to_name_sizes(entry.signature)), {}))
    extra: list[Runner] = []
    while wanted and len(tried) < len(entry.runners) + _MOST_EXTRA_TRACES:
        signature, ranges = wanted.pop(0)
        if signature not in tried:
            tried.add(signature)
            # If the body fails at these sizes, so will the loaded call, for want of a trace.
            with contextlib.suppress(Exception):
                extra.append(_trace(entry.definition, signature, ranges))
                wanted += _special_cases(extra[-1])
    return extra


def _special_cases(runner: Runner) -> Iterator[tuple[Signature, Mapping[str, Range]]]:
    signature, sizes = runner.trace.signature, runner.trace.sizes
    for name, value in excluded_sizes(conditions_of(sizes, runner.pure.jaxpr)) if sizes else ():
        types = list(signature.types)
        for index, leaf in signature.arrays():
            shape = tuple(value if size == name else size for size in leaf.shape or ())
            types[index] = leaf._replace(shape=shape)
        yield signature.with_types(types), runner.trace.ranges
