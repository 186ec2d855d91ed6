"""Everything that tracefn reads from the text of JAX's errors and warnings.

JAX may reword these at any time, so each reading fails safe. With no match an error reaches the
user as JAX wrote it, or a size range goes unguessed and costs a trace. Only
`shows_a_tracer` stands between a body and a wrong answer, and the tests try it on each JAX.
"""

import re

CACHE_FAILURE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)': (.*)"
"""The pattern of a warning. Its groups are "reading" or "writing", the program, and the error."""


def is_about_deleted_array(error: BaseException) -> bool:
    return isinstance(error, RuntimeError | ValueError) and "deleted" in str(error)


def is_read_of_deleted_array(error: BaseException) -> bool:
    return str(error).startswith("Array has been deleted")


def is_about_devices(error: BaseException) -> bool:
    return "devices" in str(error)


def is_about_array_likes(error: BaseException) -> bool:
    """Whether JAX wanted a real array, and got something that only converts to one."""
    return "__jax_array__" in str(error) or "invalid PRNG key data" in str(error)


def is_batched_write(error: BaseException) -> bool:
    """Whether `vmap` has refused to write a batched value to a ref that is not batched."""
    return "operation with vmapped value" in str(error)


def is_filtering_note(note: str) -> bool:
    """Whether a note only says that JAX has hidden its own frames."""
    return "JAX_TRACEBACK_FILTERING" in note


def callback_failure(error: BaseException) -> str | None:
    """The last line of what a host callback raised, if `error` reports that."""
    text = str(error).strip()
    return text.splitlines()[-1] if "callback" in text.lower() else None


def blamed_inputs(error: BaseException, parameter: str) -> list[int]:
    """The indices in `*parameter` of the arguments that JAX says a traced value depends on."""
    return [int(index) for index in re.findall(rf"{parameter}\[(\d+)\]", str(error))]


def leak_origin(error: BaseException) -> tuple[str, int] | None:
    """The file and line at which a leaked traced value was made."""
    made = re.search(r"created on line (.+?):(\d+)\S* \(", str(error))
    return (made[1], int(made[2])) if made else None


def size_comparisons(error: BaseException) -> list[tuple[str, str, str]]:
    """The tests of symbolic sizes that JAX could not decide: left side, operator, right side."""
    return re.findall(r"'([^'\n]+)' ([<>]=?) '([^'\n]+)'", str(error))


def size_extrema(error: BaseException) -> list[tuple[str, str]]:
    """The operands of each `min` and `max` in the symbolic sizes that `error` shows."""
    return re.findall(r"\b(?:min|max)\(([^(),\n]+), ([^(),\n]+)\)", str(error))


def shows_a_tracer(text: str) -> bool:
    """Whether a traced value has been formatted into `text`."""
    return re.search(r"Traced<|Tracer[(<]", text) is not None


def is_state_in_a_checkpoint(error: BaseException) -> bool:
    """Whether older JAX refuses to differentiate a `jax.checkpoint` that uses a ref."""
    return isinstance(error, NotImplementedError) and bool(re.search(r"remat.*Effect", str(error)))
