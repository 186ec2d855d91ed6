"""A record of the values that a body can reach, and of the tests that they are still there."""

import collections
import keyword
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._base.describe import describe
from .._objects.keys import Identity, is_array, is_literal
from .._objects.places import ABSENT, Attributes, ClosureVariable, contents_of
from .._objects.search import holds_jax_array
from .bulk import bulk_check
from .conditions import Condition, conjunction, fingerprint, identity_of, same_items
from .frozen_values import FrozenValues
from .held_arrays import HeldInput
from .origins import Aspect, Origin, PlaceId, Reached, Use, View, is_within


class Premises(NamedTuple):
    """What a survey takes as given: the user's word, and what tracing has shown."""

    constant: frozenset[str] = frozenset()
    """The paths of `assume_constant`."""
    at_call_time: frozenset[types.CodeType] = frozenset()
    """Code that runs on every call, and so needs no guards."""
    moving: frozenset[PlaceId] = frozenset()
    """The places whose arrays are inputs."""
    stored: frozenset[PlaceId] = frozenset()
    """The places in which the body stores arrays, and the contents of their holders."""
    carried: frozenset[PlaceId] = frozenset()
    """The places that a run-time branch or loop may leave as they were, and so reads."""

    def union(self, other: "Premises") -> "Premises":
        return Premises(*map(operator.or_, self, other))


class Observation(NamedTuple):
    """A value as the body would find it. Equal keys mean that nothing changed."""

    key: Hashable
    text: str
    origin: Origin
    is_array: bool = False


class Reads:
    """Everything that a body can read from outside its arguments.

    Guards are cheap identity tests for each call. Observations are compared only when one fails.
    """

    def __init__(self, premises: Premises) -> None:
        self.premises = premises
        self.constant = set(premises.constant)
        self.body: Any = None
        """The innermost Python function of what is being traced, during the walk."""
        self.observations: dict[Hashable, Observation] = {}
        self.holders: dict[tuple[int, View], Reached] = {}
        """All that the body might change."""
        self.objects: dict[tuple[str, str], tuple[set[Hashable], str]] = {}
        """The identity and the type's name of what can be changed, by function and path."""
        self.fingerprints: dict[PlaceId, Hashable] = {}
        """Of what each place that is really read holds."""
        self.assigned_names: set[object] = set()
        """The variables, attributes and keys that the code assigns."""
        self.keeps_values = True
        self.writes_in_place = False
        self.read_names: set[object] = set()
        """The attributes that it really reads, also from an object that has yet to get them."""
        self.caches: list[Any] = []
        """The user's functions under `functools.lru_cache`."""
        self.inputs: dict[PlaceId, HeldInput] = {}
        self.on_input: Callable[[HeldInput], None] | None = None
        self.numpy_arrays: list[tuple[str, Any]] = []
        self.helper_inputs: dict[Hashable, Hashable] = {}
        """What JAX's caches of helpers may depend on."""
        self.variables: set[int] = set()
        """The ids of the Variables that were reached, and `flax_variables` those of Flax's."""
        self.flax_variables: set[int] = set()
        self.tells_variables_apart = False
        """Whether the code may read a Variable's name or identity."""
        self.frozen = FrozenValues()
        self.weights: collections.Counter[str] = collections.Counter()
        """How many values each call checks, under each path that the code spells."""
        self.partly_guarded: list[str] = []
        self.is_complete = True
        """False if running the body may bring more into reach, as an import does."""
        self._overwritable: list[tuple[Origin, tuple[int, Hashable, View], object, Condition]] = []
        """The places with arrays that the code may assign."""
        self._read_values: set[int] = set()
        self._accumulated: set[int] = set()
        self._conditions: dict[Hashable, Condition] = {}
        self._in_bulk: dict[int, object] = {}
        self._repeats: collections.Counter[Hashable] = collections.Counter()

    def is_constant(self, origin: Origin) -> bool:
        return any(is_within(origin.path, path) for path in self.constant)

    def is_read(self, origin: Origin, container: object) -> bool:
        """Whether what `container` holds can reach the result, or an array that is stored."""
        if origin.use is Use.READ or id(container) in self._accumulated:
            return True
        if (id(container), Aspect.CONTENTS) not in self.premises.stored:
            return False
        if (id(container), Aspect.CONTENTS) in self.premises.carried:
            return True
        # Only these writes come to the same whatever the container held before.
        return origin.use > (Use.SET_ITEM if isinstance(container, dict) else Use.ADD)

    def observe(self, origin: Origin, key: object, text: str, is_array: bool = False) -> None:
        name = origin.owner, origin.path
        self._repeats[name] += 1
        self.observations[*name, self._repeats[name]] = Observation(key, text, origin, is_array)

    def observe_identity(self, origin: Origin, value: object) -> None:
        text = "not set" if value is ABSENT else describe(value)
        self.observe(origin, Identity(value), text, is_array(value))

    def note_object(self, function: str, path: str, value: object) -> None:
        # Several objects can go by one path, as the `self` of two methods does.
        identities, _ = self.objects.setdefault((function, path), (set(), type(value).__name__))
        identities.add(identity_of(value))

    def touch(self, origin: Origin, view: View, owner: object, label: str) -> Reached:
        """Notes a holder that the body can get at."""
        if view is not ClosureVariable:
            self.note_object(origin.owner, label, owner)
        if (id(owner), view) not in self.holders:
            self.holders[id(owner), view] = Reached(view, origin.hold(owner), label)
        return self.holders[id(owner), view]

    def require(self, name: Hashable, template: str, *operands: object) -> None:
        """Adds a test for each call. If it fails, the observations tell whether that matters."""
        self._conditions.setdefault(name, Condition(template, operands))

    def require_in_bulk(self, holder: object) -> None:
        self._in_bulk[id(holder)] = holder

    def note_read(
        self, owner: object, key: Hashable, what: Hashable, reader: object = None
    ) -> None:
        """Notes the fingerprint of something that is really read.

        `reader` is the function whose global or closure variable it is.
        """
        self.fingerprints[id(owner), key] = what
        # JAX has no cache of the body itself, nor of a helper that has only just been defined.
        if reader is None or reader is not self.body:
            self.helper_inputs[fingerprint(reader), identity_of(owner), key] = what

    def guard(
        self,
        origin: Origin,
        reached: Reached,
        place: tuple[object, Hashable],
        value: object,
        reading: Condition,
        reader: object = None,
    ) -> object:
        """Guards the `place` of a holder's object and a key. `reading` is how a call reads it.

        Gives `value` if that has to be looked into, and else `Skipped`.
        """
        if self.constant and self.is_constant(origin):
            return Skipped
        (owner, key), premises = place, self.premises
        where, name = (id(owner), key), (id(owner), key, reached.view)
        expression, operands = reading
        last = f"{{{len(operands)}}}"
        is_stored = where in premises.stored
        is_carried = where in premises.carried
        test = Condition(f"{expression} is {last}", (*operands, origin.hold(value)))
        if origin.use is Use.ASSIGN and not is_carried and is_stored:
            return Skipped
        if origin.use is Use.ASSIGN and not is_carried and holds_jax_array(value):
            self._overwritable.append((origin, name, value, test))
            return Skipped
        if origin.use is not Use.READ and (is_stored or is_carried):
            self._accumulated.add(id(value))
        elif origin.use is Use.ASSIGN or (origin.use is not Use.READ and _is_plain(value)):
            # It matters again once the place holds an array, which the body would then replace.
            self.require((*name, type), f"type({expression}) is {last}", *operands, type(value))
            self.observe(origin, None, "not set" if value is ABSENT else describe(value))
            return Skipped
        if origin.use is Use.READ or id(value) in self._accumulated or is_array(value):
            self.note_read(owner, key, fingerprint(value), reader)
            self._read_values.add(id(value))
        if where in self.inputs:
            return Skipped
        if where in premises.moving and (held := HeldInput.of(origin, reached, key, value)):
            self.inputs[where] = held
            self.require(name, "{0}()", held.holds)
            assert self.on_input is not None
            self.on_input(held)
            return Skipped
        self.require(name, test.template, *test.operands)
        return value

    def guard_item(
        self,
        origin: Origin,
        holder: Any,
        key: Hashable,
        label: str,
        view: View = contents_of,
        reader: object = None,
    ) -> object:
        """Guards a key of the dict that is spelt `label`."""
        value = dict.get(holder, key, ABSENT)
        reading = Condition("{0}[{1}]", (holder, key))
        if value is ABSENT or type(holder) is not dict:
            reading = Condition("dict.get({0}, {1}, {2})", (holder, key, ABSENT))
        reached = self.touch(origin._replace(weak=False), view, holder, label)
        return self.guard(origin, reached, (holder, key), value, reading, reader)

    def guard_attribute(self, origin: Origin, holder: object, name: str) -> object:
        """Guards a stored attribute."""
        value = getattr(holder, name, ABSENT)
        reading = Condition(f"{{0}}.{name}", (origin.hold(holder),))
        if (
            value is ABSENT
            or not (name.isidentifier() and name.isascii())
            or keyword.iskeyword(name)
        ):
            reading = Condition("getattr({0}, {1}, {2})", (origin.hold(holder), name, ABSENT))
        reached = self.touch(origin, Attributes, holder, origin.path.removesuffix(f".{name}"))
        return self.guard(origin, reached, (holder, name), value, reading)

    def _guard_overwritable(self) -> None:
        """Assigning the very array that a place holds leaves no mark, so a trace may not repeat it.

        That takes an array which the code also reads from somewhere else.
        """
        for origin, name, value, test in self._overwritable:
            if id(value) in self._read_values and name[:2] not in self.fingerprints:
                self.require(name, test.template, *test.operands)
                self.observe_identity(origin, value)
            elif name[:2] not in self.fingerprints:
                self.observe(origin, Use.ASSIGN, describe(value))
        self._overwritable.clear()

    def conjunction(self) -> Callable[[], bool]:
        """The one test that nothing has moved. It ends the survey."""
        self._guard_overwritable()
        conditions = list(self._conditions.values())
        if self._in_bulk:
            holds, unlisted = bulk_check(list(self._in_bulk.values()))
            conditions.append(Condition("{0}()", (holds,)))
            conditions += [
                Condition("{0}({1}.values(), {2})", (same_items, d, tuple(d.values())))
                for d in unlisted
            ]
        self._conditions, self._in_bulk, self.body, self.on_input = {}, {}, None, None
        return conjunction(conditions)


def _is_plain(value: object) -> bool:
    return value is ABSENT or is_literal(value)


class Skipped:
    """In place of a value that need not be looked into."""
