"""What to tell the user about each kind of cause."""

import re
from typing import NamedTuple

from .._base.events import Cause
from .._signatures.specs import DTYPE_NAMES


class Wording(NamedTuple):
    """What is said about one kind of cause."""

    why: str
    code: str = ""
    """The change to make by hand, if one helps."""
    reason: str = ""


MADE_AFRESH = "made afresh"
"""How a function was redefined if the same `def` or `lambda` has made another."""
_CAST = "{path} = jnp.asarray({path}, jnp.{dtype})"
_PLACE = "{path} = jax.device_put({path}, ...)"

KINDS = {
    "first_call": Wording("the first call has to trace"),
    "new_program": Wording("a new trace needs an executable"),
    "same_program": Wording("the program was compiled before"),
    "new_constants": Wording("only float constants changed"),
    "size": Wording(
        "{axes} changed", "# keep `{path}` to a few sizes", "each size is a new program"
    ),
    "rank": Wording(
        "the number of axes changed", "# reshape `{path}` to one rank", "do it at the caller"
    ),
    "dtype": Wording("the dtype changed", _CAST, "cast at the caller"),
    "weak_type": Wording(
        "an array made from a Python number is weakly typed", _CAST, "start from an explicit dtype"
    ),
    "python_value": Wording(
        "a Python {type} is part of the signature",
        "# keep `{path}` to a few values",
        "the body gets the value itself",
    ),
    "python_type": Wording(
        "the Python type changed", "# always pass `{path}` as one type", "use one spelling"
    ),
    "structure": Wording(
        "the structure changed",
        "# keep `{path}` the same in every call",
        "keys, lengths, container types and None are part of the signature",
    ),
    "identity": Wording(
        "it looks equal, but is another object",
        "# define `{path}` once, or make it a dataclass",
        "functions and plain objects are keyed by identity",
    ),
    "object": Wording(
        "another object", "# reuse one `{path}`, or make it a pytree", "each object has its trace"
    ),
    "static_field": Wording(
        "a static field changed", "# build `{path}` once", "static fields are part of the signature"
    ),
    "class_redefined": Wording(
        "its class was redefined",
        "# define the class of `{path}` in a cell of its own",
        "running a definition again makes a new class",
    ),
    "function_redefined": Wording(
        "a new Function starts with no traces",
        "# wrap `{path}` once, outside the loop",
        "each wrapping has its own cache",
    ),
    "jax_setting": Wording(
        "a JAX setting changed",
        "# set `{path}` once, before the first call",
        "it changes the program",
    ),
    "key_style": Wording(
        "the PRNG key style changed", "{path} = jax.random.key(seed)", "use one style of key"
    ),
    "guard": Wording(
        "the body reads it, and it changed",
        "# pass `{path}` in as an argument",
        "worth it if it changes often",
    ),
    "aliasing": Wording(
        "which arguments are the same Variable changed",
        "# pass `{path}` with the same sharing each time",
        "shared Variables see each other's writes",
    ),
    "spelling": Wording(
        "a wrapper sees how arguments are passed",
        "# pass each argument always by position or always by keyword",
        "the wrapper takes *args and **kwargs",
    ),
    "variables_created": Wording("creating them takes a second trace; harmless"),
    "array_state": Wording("the body reads and replaces it, so it is now an input; harmless"),
    "needs_real_array": Wording("the body needs its value, so it cannot be an input"),
    "relaxed": Wording("generalised to serve more sizes"),
    "size_range": Wording("the body needs this size to be in a range"),
    "fallback": Wording("the general trace cannot serve this call"),
    "traced_closure": Wording(
        "it closes over a traced value",
        "# pass the traced value as an argument",
        "it cannot be cached",
    ),
    "cache_cleared": Wording("its traces were dropped"),
    "evicted": Wording(
        "its trace was evicted", "tracefn.config.max_cached_traces *= 2", "keep more traces"
    ),
    "placement": Wording("its placement changed", _PLACE, "place it before the first call"),
    "sharding": Wording("its sharding changed", _PLACE, "shard it before the first call"),
    "new_size": Wording(
        "an open size saves traces, not compiles",
        "# keep `{path}` to a few sizes",
        "XLA compiles each size",
    ),
    "new_bucket": Wording("padded to a new bucket; expected"),
    "transformation": Wording("JAX compiles the transformed program; expected"),
    "jax_cache": Wording("JAX's caches were cleared, or a context that it keys on changed"),
    "first_seen": Wording("its first trace while watched"),
    "unseen": Wording("what changed happened unwatched, or JAX does not show it"),
    "eager": Wording(
        "eager code compiles each primitive for each shape",
        "# trace that region with tracefn.function",
        "it then compiles once",
    ),
}
_HARMLESS_ONCE = frozenset({"size", "new_size", "weak_type", "python_type"})


def why(cause: Cause, repeats: int) -> str:
    if cause.after == MADE_AFRESH:
        return "JAX knows a function by its identity"
    text = KINDS[cause.kind].why.format(axes=_axes(cause), type=_python_type(cause.after))
    return text + ("; harmless once" if repeats == 1 and cause.kind in _HARMLESS_ONCE else "")


def advice(cause: Cause) -> tuple[str, str] | None:
    """The line to write, and why, if the user can do something about this cause."""
    wording = KINDS[cause.kind]
    if cause.kind == "function_redefined" and cause.after == MADE_AFRESH:
        return f"# define `{cause.path}` once, outside the loop", "pass in what it closes over"
    if not wording.code or (cause.kind == "function_redefined" and cause.after != "wrapped again"):
        return None
    dtype = re.sub(r"^weak |\[.*", "", cause.before)
    return wording.code.format(path=cause.path, dtype=DTYPE_NAMES.get(dtype, dtype)), wording.reason


def _axes(cause: Cause) -> str:
    shapes = [re.search(r"\[([^\]]*)\]", text) for text in (cause.before, cause.after)]
    sizes = [shape[1].split(",") if shape else [] for shape in shapes]
    axes = [str(axis) for axis, (a, b) in enumerate(zip(*sizes, strict=False)) if a != b]
    return ("axis " if len(axes) == 1 else "axes ") + ", ".join(axes) if axes else "a size"


def _python_type(text: str) -> str:
    if text in ("True", "False"):
        return "bool"
    if re.fullmatch(r"-?[\d…]+", text):
        return "int"
    if re.fullmatch(r"-?([\d.]+(e[-+]?\d+)?|inf|nan)", text):
        return "float"
    return "str" if text[:1] in "'\"" else "value"
