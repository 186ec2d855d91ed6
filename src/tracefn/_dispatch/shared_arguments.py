"""Refuses a call that passes a container which the body also changes through a global.

The body gets a copy of the argument, so what it read there afterwards would be the old value.
"""

from collections.abc import Iterable, Sequence

from jax.extend.core import Literal

from .._guards.body_writes import Span, Target
from .._objects.trees import Flattener
from .._signatures.calls import Call
from .._tracing.trace import Trace


def changes_an_argument_might_miss(trace: Trace, by_python: Iterable[Target]) -> list[Target]:
    """The changes to containers that look like one of the arguments, which is read later."""
    changes = [(target, -1) for target in by_python]
    if trace.stores:
        made_at = {v: at for at, eqn in enumerate(trace.jaxpr.eqns) for v in eqn.outvars}
        for store in trace.stores:
            outputs = (leaf.output for leaf in store.contents.leaves if leaf.output is not None)
            atoms = (trace.jaxpr.outvars[output] for output in outputs)
            times = [made_at.get(atom, -1) for atom in atoms if not isinstance(atom, Literal)]
            changes.append((store.target, max(times, default=-1)))
    return [target for target, time in changes if _may_be_read_after(trace, target, time)]


def _may_be_read_after(trace: Trace, target: Target, time: int) -> bool:
    structure, kind = trace.signature.structure, type(target.holder.owner)
    alike = {at for at, node in enumerate(structure.nodes) if node and node.kind is kind}
    if not alike or isinstance(target.key, Span):
        return bool(alike)
    places = {
        at for at, (up, key) in enumerate(structure.ancestry) if up in alike and key == target.key
    }
    leaves = [
        index
        for index, at in enumerate(structure.leaf_positions if places else ())
        if not places.isdisjoint([at, *structure.ancestors(at)])
    ]
    variables = dict(zip(trace.inputs, trace.jaxpr.invars[len(trace.captures) :], strict=True))
    if any(index not in variables for index in leaves):
        return True  # Reading a Python value leaves no mark.
    later = [*trace.jaxpr.outvars, *(x for eqn in trace.jaxpr.eqns[time + 1 :] for x in eqn.invars)]
    return not set(map(id, later)).isdisjoint(id(variables[index]) for index in leaves)


def require_unshared(name: str, call: Call, targets: Sequence[Target]) -> None:
    for argument in call.arguments if targets else ():
        flat = Flattener()
        flat.add(argument.name, argument.value)
        passed = {id(container) for _, container in flat.containers}
        for target in (target for target in targets if target.holder.identity in passed):
            raise ValueError(
                f"`{name}` changes `{target}`, and is also passed that container in "
                f"`{argument.name}`, where it would miss the change. Use one name throughout."
            )
