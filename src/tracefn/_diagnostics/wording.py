"""What to tell the user about each kind of cause."""

import re

from .._base.events import Cause

MADE_AFRESH = "made afresh"
"""How a function was redefined if the same `def` or `lambda` has made another."""

_WHY = {
    "first_call": "the first call has to trace",
    "new_program": "it was traced earlier, and this is its first run with XLA",
    "same_program": "the program was compiled before",
    "new_constants": "only float constants changed",
    "size": "{axes} changed",
    "rank": "the number of axes changed",
    "dtype": "the dtype changed",
    "weak_type": "an array made from a Python number is weakly typed",
    "python_value": "a Python {type} is part of the signature",
    "python_type": "the Python type changed",
    "structure": "the structure changed",
    "identity": "it looks equal, but is another object",
    "object": "another object",
    "closure": "the function is wrapped again around another value",
    "static_field": "a static field changed",
    "class_redefined": "its class was redefined",
    "function_redefined": "a new Function starts with no traces",
    "jax_setting": "a JAX setting changed",
    "key_style": "the PRNG key style changed",
    "guard": "the body reads it, and it changed",
    "each_call": "no guard can follow that, so the body runs on each call",
    "aliasing": "which arguments are the same Variable changed",
    "spelling": "the arguments are passed in another way",
    "variables_created": "creating them takes a second trace; harmless",
    "array_state": "the body reads and replaces it, so it is now an input; harmless",
    "needs_real_array": "the body needs its value, so it cannot be an input",
    "relaxed": "generalised to serve more sizes",
    "size_range": "the body needs this size to be in a range",
    "fallback": "the general trace cannot serve this call",
    "traced_closure": "it closes over a traced value",
    "cache_cleared": "its traces were dropped",
    "evicted": "its trace was evicted",
    "placement": "its placement changed",
    "sharding": "its sharding changed",
    "new_size": "an open size saves traces, not compiles",
    "new_bucket": "padded to a new bucket; expected",
    "transformation": "JAX compiles the transformed program; expected",
    "jax_cache": "JAX's caches were cleared, or a context that it keys on changed",
    "interrupted": "XLA did not finish, so this is no compile",
    "retry": "its last compile was interrupted",
    "first_seen": "its first trace while watched",
    "unseen": "what changed happened unwatched, or JAX does not show it",
    "eager": "eager code compiles each primitive for each shape",
}
_HARMLESS_ONCE = frozenset({"size", "new_size", "weak_type", "python_type"})


def why(cause: Cause, repeats: int) -> str:
    if cause.after == MADE_AFRESH:
        return "JAX knows a function by its identity"
    text = _WHY[cause.kind].format(axes=_axes(cause), type=python_type(cause.after))
    return text + ("; harmless once" if repeats == 1 and cause.kind in _HARMLESS_ONCE else "")


def dtype_in(text: str) -> str:
    """`f32` from `weak f32[2]`."""
    return re.sub(r"^(weak |Variable\()|\[.*", "", text)


def _axes(cause: Cause) -> str:
    shapes = [re.search(r"\[([^\]]*)\]", text) for text in (cause.before, cause.after)]
    sizes = [shape[1].split(",") if shape else [] for shape in shapes]
    axes = [str(axis) for axis, (a, b) in enumerate(zip(*sizes, strict=False)) if a != b]
    return ("axis " if len(axes) == 1 else "axes ") + ", ".join(axes) if axes else "a size"


def python_type(text: str) -> str:
    if text in ("True", "False"):
        return "bool"
    if re.fullmatch(r"-?[\d…]+", text):
        return "int"
    if re.fullmatch(r"-?([\d.]+(e[-+]?\d+)?|inf|nan)", text):
        return "float"
    return "str" if text[:1] in "'\"" else "value"
