"""What the rewritten body of a run cell calls while it is traced."""

import contextlib
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp

from .._base.jax_types import is_symbolic
from .._base.modes import modes
from .._objects.places import ABSENT, FILLER
from .._objects.trees import flatten
from .._state.variable import Variable
from .changes import NotebookSnapshot
from .key_order import reorder
from .outcome import CellResult, Rest, has_text_of_a_tracer, require_portable

UNASSIGNED = FILLER
"""What a name holds until the cell assigns it, if it may not."""
_waiting_prints: list[Callable[[], object]] = []


class Run:
    """One run of the body. The cell's statements stand in its `with` block."""

    def __init__(
        self, reads: Sequence[str], arguments: Mapping[str, object], donated: Collection[str]
    ) -> None:
        frame = sys._getframe(1)
        self._code, namespace = frame.f_code, frame.f_globals
        self._arguments = {name: x for name, x in arguments.items() if name not in donated}
        roots = {name: namespace[name] for name in reads if name in namespace}
        if modes.frame:
            reorder(arguments, {name: namespace.get(name) for name in arguments})
        self._snapshot = NotebookSnapshot(
            roots | dict(arguments) if modes.frame else {}, namespace, list(arguments)
        )
        # The arguments' containers are copies that hold traced values.
        names = self._snapshot.names
        reached = (
            value for key, value in self._snapshot.seen.items() if names[key] not in arguments
        )
        self._notebook = [*namespace.values(), *reached]
        self._roots = list(roots.values())
        self._lent: dict[str, object] = {}
        self._values: dict[str, object] = {}
        self._conditions: dict[str, object] = {}
        self._rest = Rest()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        for name, value in self._lent.items():
            self._snapshot.bind(name, value)

    def refuse_changes(self) -> None:
        self._snapshot.refuse_changes()

    def refuse_store(self, value: object) -> None:
        self._snapshot.refuse_store(value, but=self._arguments)

    def lend(self, name: str, value: object) -> None:
        """Lets the notebook's functions see the cell's value for a global, as in a plain cell."""
        self._lent.setdefault(name, self._snapshot.notebook.get(name))
        self._snapshot.bind(name, value)

    def take_back(self, name: str, error: Exception) -> None:
        """Before the cell has assigned the name, the notebook's own value stands."""
        if not isinstance(error, NameError):
            self.lend(name, ABSENT)
        elif name in self._lent:
            self._snapshot.bind(name, self._lent[name])

    def keep(self, name: str, value: object, is_imported: bool, is_assigned: object = True) -> None:
        """`is_assigned` is traced if only some run-time paths assign the name."""
        if is_assigned is False:
            self._rest.unbound.append(name)
            return
        if is_assigned is not True:
            self._conditions[name] = is_assigned
        if is_imported:
            self._notebook.append(value)
            self._roots.append(value)
        else:
            own = [name for name in self._code.co_cellvars if not name.startswith("_tracefn")]
            require_portable(name, value, self._code, own)
        self._values[name] = value

    def lack(self, name: str, error: Exception) -> None:
        # Python's own error means that no assignment ran. Any other comes from a run-time branch.
        (self._rest.unbound if isinstance(error, NameError) else self._rest.unknown).append(name)

    def outcome(self) -> CellResult:
        modules = [root for root in self._roots if isinstance(root, types.ModuleType)]
        shared = [*self._notebook, *(x for module in modules for x in vars(module).values())]
        return self._rest.pack(self._values, self._arguments, shared, self._conditions)


def print_later(show: Callable[..., object], *values: jax.Array) -> None:
    """Has `show` called with the real values once the cell's program has run."""
    if modes.frame is None:
        show(*values)
        return
    leaves, structure = flatten(values)
    sizes = {index for index, leaf in enumerate(leaves) if is_symbolic(leaf)}
    traced = {
        index: jnp.asarray(leaf)
        for index, leaf in enumerate(leaves)
        if index in sizes or isinstance(leaf, jax.core.Tracer | Variable)
    }
    leaves = [None if index in traced else leaf for index, leaf in enumerate(leaves)]

    if has_text_of_a_tracer(leaves, set(map(id, sys._getframe(1).f_globals.values()))):
        raise TypeError(
            "This shows text that was made from a traced value, not from its numbers. Format it "
            'in the call itself, as in `print(f"{loss:.3f}")`, or show it in another cell.'
        )

    def arrived(real: Mapping[int, jax.Array]) -> None:
        known = dict(enumerate(leaves)) | {i: int(x) if i in sizes else x for i, x in real.items()}
        _waiting_prints.append(lambda: show(*structure.build(known.values())[0]))

    jax.debug.callback(arrived, traced, ordered=True)


@contextlib.contextmanager
def printing_afterwards() -> Iterator[None]:
    """Prints on the cell's own thread, where its output belongs."""
    try:
        yield
        jax.effects_barrier()
    finally:
        prints, _waiting_prints[:] = list(_waiting_prints), []
        for show in prints:
            show()
