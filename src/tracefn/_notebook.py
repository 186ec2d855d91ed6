"""All that the IPython extension may use of the library besides its public names.

It is internal: the two ship together, and change together.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ._api.concrete import ConcreteFunction
from ._api.function import Function
from ._base.bounded import Bounded
from ._base.compat import is_tree_node
from ._base.describe import count, cut, suggest
from ._base.files import write_atomically
from ._base.jax_messages import shows_a_tracer
from ._base.jax_types import is_symbolic
from ._base.jit_options import JitOptions
from ._base.modes import modes
from ._base.options import EVERYTHING, Options, parameter_of
from ._diagnostics.alarms import new_alarms
from ._diagnostics.event_log import EventLog, Observer, observers
from ._diagnostics.explanation import (
    Explanation,
    explain,
    log_behind,
    note,
    option_notes,
    storm,
    totals,
)
from ._diagnostics.fixes import Fix, find_fixes, outcome
from ._diagnostics.html import (
    ACCENT,
    WARNING_ACCENT,
    card,
    code,
    explanation_body,
    explanation_html,
    prose,
    table,
)
from ._diagnostics.lineage import lost_fixes
from ._diagnostics.report import (
    explanations,
    function_sections,
    render,
    section_of,
    watched_sections,
)
from ._diagnostics.rows import changes_of, rows_of
from ._diagnostics.watch import Watch, watches
from ._diagnostics.watched import Watched
from ._dispatch.definition import source_of
from ._objects.classify import Author, author_of_value, is_machinery, is_user_file, is_users
from ._objects.containers import is_flax_node, is_flax_variable
from ._objects.library_objects import LibraryData
from ._objects.places import ABSENT, FILLER, Attributes, ClassAttributes, Items, Place
from ._objects.snapshots import DeepSnapshot
from ._objects.source_lines import calling_line
from ._objects.tracebacks import ends_at_users_line, hide_library_frames
from ._objects.trees import Flattener, Structure, flatten
from ._objects.walk import GAVE_UP, global_names, holds_traced_value, reachable, referents
from ._signatures.binding import Argument, layers
from ._signatures.calls import describe_call
from ._signatures.differences import Neighbours, differences
from ._signatures.signature import Signature
from ._signatures.specs import DTYPE_NAMES
from ._signatures.texts import WHOLE


class Overview:
    """A Function as the notebook shows it. A method named by its class covers all its objects."""

    def __init__(self, function: Function) -> None:
        self._caches = function._caches()
        self._busiest = max(self._caches, key=lambda cache: _misses(cache.definition.log))
        self.options = function._definition.options
        self.checks_numerics = function._definition.checks_numerics
        self.logs = [cache.definition.log for cache in self._caches]
        self.busiest_log = self._busiest.definition.log

    def total(self, counter: str) -> Any:
        return sum(getattr(log, counter) for log in self.logs)

    def signatures(self) -> list["ShownSignature"]:
        return [ShownSignature(ConcreteFunction._of(t)) for cache in self._caches for t in cache]

    def explain(self, log: EventLog | None = None) -> Explanation:
        """One of `logs`, or else the busiest, with fixes that were tried on the body."""
        return explain(log or self.busiest_log, may_try=True)

    def fixes(self) -> tuple[list[Fix], list[str]]:
        return find_fixes(self.busiest_log, may_try=True)

    def drop_outdated(self) -> None:
        for cache in self._caches:
            cache.drop_outdated()

    def clear(self) -> None:
        for cache in self._caches:
            cache.clear()


class ShownSignature(NamedTuple):
    """What the notebook shows of one ConcreteFunction."""

    concrete: ConcreteFunction

    @property
    def signature(self) -> Signature:
        return self.concrete._traces.signature

    @property
    def hits(self) -> int:
        return self.concrete._traces.hits

    @property
    def has_reused(self) -> bool:
        return any(runner.has_reused for runner in self.concrete._traces.runners)

    def output_text(self, width: int) -> str:
        return self.concrete._output_text(width)

    def variable_texts(self) -> list[str]:
        return self.concrete._capture_texts(only_variables=True)


def define_function(
    fn: Callable[..., object],
    name: str,
    options: Options,
    checks_numerics: bool,
    cell: Hashable = None,
) -> Function:
    """A cell's Function. It takes over from the last one of that name, whatever wraps its body.

    A run cell's name is only that of a result, so it takes over from the last one of its `cell`.
    """
    if cell is not None:
        fn.__name__ = name
    function = Function(fn, spelling=options.spelling, **options.changed())
    function.__setstate__(name)
    definition = function._definition
    definition.checks_numerics = checks_numerics
    if definition.log.defined_as is None:
        definition.lineage.take_over((cell or "__main__", name), source_of(fn))
    return function


def reload_function(
    old: Function, new: Function, update_body: Callable[[object, object], bool]
) -> None:
    """Makes `old` do what `new` does. `update_body` does so in place, and says if it could."""
    after = new._definition
    # The guards see code that was updated in place, so the next call retraces and says why.
    is_updated = update_body(old._definition.fn, after.fn)
    vars(old).update(__doc__=new.__doc__, __signature__=vars(new)["__signature__"])
    for cache in old._caches():
        if not is_updated:
            cache.definition.fn = after.fn
            cache.clear("its module was reloaded")
        if cache.definition.options != after.options:
            cache.reconfigure(after.options, "its options were reloaded")


def _misses(log: EventLog) -> int:
    return log.traces + log.compiles
