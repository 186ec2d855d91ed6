"""Notes what it means that the code can reach a known callable, such as `time.time` or `vars`."""

from ..bytecode.escape import Escape
from ..bytecode.known_calls import CallKind, kind_of_call
from ..bytecode.paths import AccessPath, PathEnd
from ..hazards import Hazard, acts_outside, is_type_test, may_read_files
from ..sources import Source
from .builder import GuardBuilder, ImplicitRead
from .contents import safe_text
from .hidden_state import guard_decimal_context

_IMPLICIT_READS = {
    CallKind.FORMATS: ImplicitRead.FORMATTING,
    CallKind.GIVES_TYPE: ImplicitRead.CONSTRUCTION,
    CallKind.HASHES: ImplicitRead.COMPARISON,
    CallKind.IDENTIFIES: ImplicitRead.IDENTITY,
    CallKind.GETS_ATTRIBUTE: ImplicitRead.ANY_ATTRIBUTE,
    CallKind.READS_ANY_ATTRIBUTE: ImplicitRead.ANY_ATTRIBUTE,
}


def handled_as_known(
    builder: GuardBuilder, source: Source, value: object, path: AccessPath | None = None
) -> bool:
    """Notes the effect of `value`, if it is known. Says whether it needs no further guards.

    `path` is the one that has led to it, if any has.
    """
    is_called = path is not None and path.is_called
    if handled_as_hazard(builder, source, value, is_called):
        return True
    impurities = builder.found.impurities
    if value is setattr:  # It may assign what is there already.
        builder.note_implicit(ImplicitRead.ANY_ATTRIBUTE)
    guard_decimal_context(builder, source, value)
    if source.in_library:
        return False
    if may_read_files(value):
        impurities.note_system_reader(source)
    kind = kind_of_call(value)
    if kind is None:
        return False
    if path is not None and source.is_read and callable(value):
        # It will not be queued, yet another may take its place: `pick = max`, then `pick = min`.
        builder.observe(source, (value,), safe_text(value))
    if path is not None and path.end is PathEnd.CALLED_HARMLESSLY:
        return True
    if kind in _IMPLICIT_READS:
        builder.note_implicit(_IMPLICIT_READS[kind])
    if path is not None and is_called and source.line:
        impurities.note_call(kind, source.line, result_matters(builder, path.result))
    else:
        impurities.note_reference(kind, source.line)
    return True


def result_matters(builder: GuardBuilder, escape: Escape) -> bool:
    """Whether a result that gets so far could be seen. A stateful body repeats what it logs."""
    return escape >= (Escape.DISCARDED if builder.assumptions.is_stateful else Escape.MATTERS)


def handled_as_hazard(
    builder: GuardBuilder, source: Source, value: object, is_called: bool
) -> bool:
    """For a pure body, notes `value` if it is a hazard. Says whether it will never be used."""
    if not builder.assumptions.is_pure or (source.in_library and not callable(value)):
        return False
    acts = acts_outside(value)
    if acts or (is_type_test(value) and builder.is_in_code):
        line = source.line if builder.is_in_code else None
        builder.found.hazards.append(Hazard(source.public_path, line, is_called, not acts))
    return acts
