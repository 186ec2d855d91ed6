"""The errors of run-time branches and loops."""

from ..._base.describe import array_text
from ..._objects.containers import is_variable
from ..._objects.source.lines import SourceLine
from ..._objects.storage.holders import ListItems
from ..._objects.storage.places import Place
from ..context import Site, Unset
from .array_types import Choice, overflowing, type_of
from .merging import CannotMerge, FlattenedTree, is_unset


def value_words(tree: FlattenedTree) -> str:
    """Describes a value's type in a few words, such as `f32[3]` or `the int 0`."""
    value = tree.value
    if isinstance(value, Choice) and value.type == type_of(value.sources[0]):
        value = value.sources[0]
    if is_unset(value):
        return "not set"
    if value is None:
        return "None"
    if type(value) in (bool, int, float, complex, str):
        return f"the {type(value).__name__} {value!r:.40}"
    if tree.node is not None:
        kind = tree.node.kind
        keys = tree.node.keys
        if kind is dict:
            return f"a dict with keys {list(keys)}"
        return f"a {kind.__name__} of length {len(keys)}"
    array_type = None if is_variable(value) else type_of(value)
    return array_text(*array_type[:2]) if array_type else f"a {type(value).__name__}"


def mismatch_error(mismatch: CannotMerge, site: Site, place: object, in_loop: bool) -> Exception:
    """Returns the error for two values that cannot be merged. `place` is None for a result."""
    values = mismatch.first.value, mismatch.second.value
    for value in values:
        if type(value) is Unset and value.explain is not None:
            return value.explain()
    first = value_words(mismatch.first)
    second = value_words(mismatch.second)
    unset = any(map(is_unset, values))
    if unset and isinstance(place, Place) and isinstance(place.holder, ListItems):
        noun = "loop" if in_loop or site.is_loop else "branch"
        return ValueError(
            f"The length of the list `{place.holder.label}` changes in {site}, which is decided "
            f"at run time: `{place}` is {first} on one path and {second} on another, so a value "
            f"would have escaped the {noun}. Make an array of the final size beforehand, and fill "
            "it with `.at[i].set(value)`."
        )
    if first == second:
        second = f"a different {second.removeprefix('a ').removeprefix('the ')}"
    subject = f"`{mismatch.path}`" if place is not None else f"The result{mismatch.path}"
    if in_loop:
        problem = f"{subject} is {first} before an iteration of {site} and {second} after it"
    elif site.kind in ("if", "expression"):
        problem = f"{subject} is {first} if {site} is true, and {second} if it is false"
    else:
        problem = f"{subject} is {first} on one path through {site}, and {second} on another"
    if unset:
        return ValueError(f"{problem}. Give it a value before that line.")
    overflow = _overflow(values)
    if overflow:
        return OverflowError(
            f"{problem}. That is decided at run time, so it becomes a JAX array, and {overflow}. "
            "Use a float or a wider dtype. For 64 bits, turn on `jax_enable_x64`."
        )
    if any(map(is_variable, values)):
        fix = "A Variable cannot be chosen at run time: choose its value, or assign to it there"
    elif all(type_of(value) for value in values):
        fix = (
            "That is decided at run time, so both need one shape and dtype: "
            "make them agree, with `jnp.zeros`, `jnp.broadcast_to` or `.astype`"
        )
    else:
        fix = (
            "That is decided at run time, so they may differ only in their numbers and arrays: "
            "give both the same structure"
        )
    return TypeError(f"{problem}. {fix}.")


def _overflow(values: tuple[object, object]) -> str | None:
    """Says which int is too large, if that keeps two values of one shape apart."""
    left, right = map(type_of, values)
    if left is None or right is None or left.shape != right.shape:
        return None
    for value, own, other in ((values[0], left, right), (values[1], right, left)):
        dtype = other.dtype if own.weak else own.dtype
        number = overflowing(value, dtype)
        if number is not None:
            return f"{number} does not fit in {dtype}"
    return None


def unusable(mismatch: CannotMerge, site: Site, place: Place, in_loop: bool) -> FlattenedTree:
    """Returns a local variable's value after a mismatch, which is an error only if it is read."""
    mismatch = mismatch.with_traceback(None)
    return FlattenedTree(Unset(str(place), lambda: mismatch_error(mismatch, site, place, in_loop)))


def side_effect_error(what: str, site: Site) -> ValueError:
    return ValueError(
        f"Python changes {what} in {site}, which is decided at run time. The change would happen "
        "while tracing, whatever the condition. Move it out, or keep that state in a local array "
        "or a `tracefn.Variable`."
    )


def output_error(line: SourceLine | None, site: Site) -> ValueError:
    return ValueError(
        f"The code at {line} prints, logs or writes a file in {site}, which is decided at run "
        "time. That would happen while tracing, whatever the condition. Use `jax.debug.print` or "
        "`jax.debug.callback`, or move it out."
    )


def outliving_error(
    place: Place, before: FlattenedTree, after: FlattenedTree, site: Site
) -> ValueError:
    """Returns the error for a block that leaves a traced value where it would outlive the trace."""
    noun = "loop" if site.is_loop else "branch"
    return ValueError(
        f"`{place}` is {value_words(before)} before {site} and {value_words(after)} in it. That is "
        f"decided at run time, and `{place}` outlives the call, so the value would have escaped "
        f"the {noun}. Return the value, or keep it in a `tracefn.Variable`."
    )


def raise_error(error: BaseException, line: SourceLine, site: Site) -> ValueError:
    return ValueError(
        f"`{type(error).__name__}` is raised at {line} under {site}, which is decided at run "
        "time, so it would be raised for every input. Use `assert` or `tracefn.check`, which are "
        "evaluated on every call."
    )
