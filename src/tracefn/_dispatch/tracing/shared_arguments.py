"""Refuses a call in which the body changes a container that it knows by two names.

The body gets a copy of each argument. So a change made through one argument, or through a global,
would not show through the other name.
"""

from collections.abc import Iterable

from jax.extend.core import Literal

from ..._compat.jax.versions import is_tree_node
from ..._execution.runner import Runner
from ..._guards.guards import Guards
from ..._objects.storage.holders import Attributes
from ..._objects.storage.places import Aspect, Place
from ..._objects.storage.snapshots import Change
from ..._objects.trees import Flattener
from ..._signatures.calls import Call
from ..._tracing.effects import ContainerWrite, Store
from ..._tracing.recipes import ProgramOutput
from ..._tracing.stored_values import recipes_in
from ..._tracing.trace import Trace


def changes_an_argument_might_miss(
    trace: Trace, left: Iterable[Change]
) -> list[tuple[Place, set[int]]]:
    """The changed places, each with the positions of the like containers that are read later."""
    changes = [(change.place, -1) for change in left]
    if stores := [effect for effect in trace.effects if isinstance(effect, Store)]:
        made_at = {v: at for at, eqn in enumerate(trace.jaxpr.eqns) for v in eqn.outvars}
        for store in stores:
            outputs = (x.position for x in recipes_in(store.value) if isinstance(x, ProgramOutput))
            atoms = (trace.jaxpr.outvars[output] for output in outputs)
            times = [made_at.get(atom, -1) for atom in atoms if not isinstance(atom, Literal)]
            changes.append((store.place, max(times, default=-1)))
    found = ((place, _read_after(trace, place, time)) for place, time in changes)
    return [(place, positions) for place, positions in found if positions]


def _read_after(trace: Trace, place: Place, time: int) -> set[int]:
    """The positions of the arguments' containers whose `place` is read after equation `time`."""
    structure = trace.signature.structure
    kind = type(place.holder.owner)
    alike = {at for at, node in enumerate(structure.nodes) if node and node.kind is kind}
    if not alike or place.is_whole:
        return alike
    children = [(at, up, key) for at, (up, key) in enumerate(structure.ancestry) if up in alike]
    parents = {at: up for at, up, key in children if key == place.key}
    if not parents and is_tree_node(kind) and isinstance(place.holder, Attributes):
        # A pytree's class may give a child another name than that of its attribute.
        parents = {at: up for at, up, _ in children}
    variables = dict(zip(trace.inputs, trace.jaxpr.invars[len(trace.captures) :], strict=True))
    later = [*trace.jaxpr.outvars, *(x for eqn in trace.jaxpr.eqns[time + 1 :] for x in eqn.invars)]
    used = set(map(id, later))
    return {
        parents[child]
        for index, at in enumerate(structure.leaf_positions if parents else ())
        # Reading a Python value leaves no mark.
        if index not in variables or id(variables[index]) in used
        for child in parents.keys() & [at, *structure.ancestors(at)]
    }


def _has_another_name(write: ContainerWrite, call: Call, guards: Guards | None) -> bool:
    """Whether a changed container is passed twice, or the change is read through a global."""
    identity = id(call.containers.get(write.position))
    if list(map(id, call.containers.values())).count(identity) > 1:
        return write.position in call.containers
    if guards is None:
        return False
    read = guards.dependencies
    places = ((identity, key) for key in (*write.changed, *write.removed, Aspect.LENGTH))
    return identity in read.read_whole or any(place in read.fingerprints for place in places)


def require_unshared(name: str, call: Call, runner: Runner, guards: Guards | None) -> None:
    """Raises ValueError if an argument is an object that the body also changes from outside."""
    reached = guards.dependencies.flax_variables if guards else ()
    for position in runner.trace.flax_written if reached else ():
        if id(call.flax_variables[position]) in reached:
            raise ValueError(
                f"`{name}` updates `{call.exact.structure.paths[position]}`, and also reaches it "
                "through a global or a closure, which would miss the update. Use the argument "
                "throughout."
            )
    for write in runner.trace.container_writes:
        if _has_another_name(write, call, guards):
            raise ValueError(
                f"`{name}` changes `{call.exact.structure.paths[write.position]}`, and also has "
                "that container in another argument or a global, which would miss the change. Use "
                "one name throughout."
            )
    places = [
        place
        for place, positions in runner.changes_outside
        # A container that an input signature has converted is not listed, so it may be the one.
        if any(
            at not in call.containers or id(call.containers[at]) == place.holder.identity
            for at in positions
        )
    ]
    for argument in call.arguments if places else ():
        flat = Flattener.of(argument.value, argument.name)
        passed = {id(container) for _, container in flat.containers}
        for place in (place for place in places if place.holder.identity in passed):
            raise ValueError(
                f"`{name}` changes `{place}`, and is also passed that container in "
                f"`{argument.name}`, where it would miss the change. Use one name throughout."
            )
