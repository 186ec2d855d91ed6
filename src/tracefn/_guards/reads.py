"""A record of the values that a body can reach, and of the tests that they are still there."""

import collections
import keyword
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._base.describe import describe
from .._objects.keys import Identity
from .._objects.ownership import SourceLine
from .._objects.places import ABSENT, Attributes, Holder, contents_of
from .body_writes import Held
from .conditions import Condition, fingerprint, identity_of, weakly
from .frozen_values import HostSources


class Origin(NamedTuple):
    """How a value was reached."""

    path: str
    owner: str = ""
    """The function whose global or closure the path starts from."""
    line: SourceLine | None = None
    weak: bool = False
    """Whether it hangs off an argument, which guards must not keep alive."""

    def then(self, step: str, line: SourceLine | None = None) -> "Origin":
        return Origin(self.path + step, self.owner, line or self.line, self.weak)

    def hold(self, value: object) -> Any:
        return weakly(value) if self.weak else value


class Observation(NamedTuple):
    """A value as the body would find it. Equal keys mean that nothing changed."""

    key: Hashable
    text: str
    origin: Origin


class Guard(NamedTuple):
    """One cheap test that something the body reads is still there."""

    condition: Condition
    name: tuple[str, str, Any]
    """Finds the same guard in a later survey."""
    place: Hashable
    value: Hashable
    """The fingerprint of what the place holds."""


class Reads:
    """Everything that a body can read from outside its arguments.

    Guards are cheap identity tests for each call. Observations are compared only when one fails.
    """

    def __init__(self, unguarded: frozenset[Hashable]) -> None:
        self.unguarded = unguarded
        self.body: Any = None
        """The innermost Python function of what is being traced, during the walk."""
        self.guards: dict[Hashable, Guard] = {}
        self.observations: dict[Hashable, Observation] = {}
        self.helper_inputs: dict[Hashable, Hashable] = {}
        """What JAX's caches of helpers may depend on."""
        self.held: dict[Hashable, Held] = {}
        self.variables: set[int] = set()
        """The ids of the Variables that were reached, and `flax_variables` those of Flax's."""
        self.flax_variables: set[int] = set()
        self.tells_variables_apart = False
        """Whether the code may read a Variable's name or identity."""
        self.partly_guarded: list[str] = []
        self.host_sources = HostSources()
        self.is_complete = True
        """False if the body imports a module that is not loaded yet."""
        self._repeats: collections.Counter[Hashable] = collections.Counter()

    def observe(self, origin: Origin, key: object, text: str) -> None:
        name = origin.owner, origin.path
        self._repeats[name] += 1
        self.observations[*name, self._repeats[name]] = Observation(key, text, origin)

    def observe_identity(self, origin: Origin, value: object) -> None:
        self.observe(origin, Identity(value), "not set" if value is ABSENT else describe(value))

    def guard(
        self,
        origin: Origin,
        place: tuple[object, Hashable],
        value: object,
        template: str,
        *operands: object,
        reader: object = None,
    ) -> bool:
        """Guards `place`, a holder and a key, and says whether to look into its `value`.

        The body's own changes are not guarded, and so are not looked into. `reader` is the
        function whose global or closure variable it is.
        """
        holder, key = place
        name = origin.owner, origin.path, key
        if name in self.unguarded:
            return False
        where, what = (identity_of(holder), key), fingerprint(value)
        # JAX has no cache of the body itself, nor of a helper that has only just been defined.
        if reader is None or reader is not self.body:
            self.helper_inputs[fingerprint(reader), where] = what
        guard = Guard(Condition(template, operands), name, where, what)
        self.guards.setdefault((id(holder), key), guard)
        return True

    def note_held(
        self,
        origin: Origin,
        holder_for: Callable[[object, str], Holder | None],
        owner: object,
        key: Hashable,
        value: object,
    ) -> None:
        held = Held(origin.path, holder_for, origin.hold(owner), key, origin.hold(value))
        self.held.setdefault((id(owner), key), held)

    def guard_item(self, origin: Origin, holder: Any, key: object, reader: object = None) -> object:
        """Guards a key of a dict, and gives its value, or `Skipped`."""
        value = holder.get(key, ABSENT)
        if value is ABSENT:
            test: tuple[Any, ...] = "{1} not in {0}", holder, key
        else:
            test = "{0}.get({1}, {2}) is {3}", holder, key, ABSENT, origin.hold(value)
            if type(holder) is dict:
                test = "{0}[{1}] is {2}", holder, key, origin.hold(value)
        self.note_held(origin, contents_of, holder, key, value)
        guarded = self.guard(origin, (holder, key), value, *test, reader=reader)
        return value if guarded else Skipped

    def guard_attribute(self, origin: Origin, holder: object, name: str) -> object:
        """Guards a stored attribute, and gives its value, or `Skipped`."""
        value = getattr(holder, name, ABSENT)
        if (
            value is ABSENT
            or not name.isidentifier()
            or not name.isascii()
            or keyword.iskeyword(name)
        ):
            test = "getattr({0}, {2}, {3}) is {1}"
        else:
            test = f"{{0}}.{name} is {{1}}"
        operands = origin.hold(holder), origin.hold(value), name, ABSENT
        self.note_held(origin, Attributes, holder, name, value)
        return value if self.guard(origin, (holder, name), value, test, *operands) else Skipped


class Skipped:
    """In place of a value that the body itself changes."""
