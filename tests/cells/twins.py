"""Runs a cell plainly and with its regions, and describes all that each run has left behind."""

import re
import traceback
import types
from pathlib import Path

import jax
import numpy as np

LOG = "log.txt"


def described(value, seen):
    """A value as nested tuples of types and contents. `seen` numbers the objects met so far."""
    kind = type(value).__name__
    if isinstance(value, bool | int | float | complex | str | bytes | range | None):
        return kind, value
    if isinstance(value, types.ModuleType | type) or (
        callable(value) and not hasattr(value, "__dict__")
    ):
        return kind, getattr(value, "__name__", "")
    if isinstance(value, np.generic):
        return kind, value.item()
    if isinstance(value, tuple):
        return kind, [described(item, seen) for item in value]
    if id(value) in seen:
        return "the same as", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, jax.Array):
        is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        data = jax.random.key_data(value) if is_key else value
        return kind, str(value.dtype), jax.typeof(value).weak_type, data.tolist()
    if isinstance(value, np.ndarray):
        return kind, str(value.dtype), value.tolist()
    if isinstance(value, np.random.Generator):
        return kind, str(value.bit_generator.state)
    if isinstance(value, list):
        return kind, [described(item, seen) for item in value]
    if isinstance(value, dict):
        return kind, [(key, described(item, seen)) for key, item in value.items()]
    if isinstance(value, types.FunctionType):
        return kind, value.__qualname__
    if type(value).__module__ in ("__main__", "types") and hasattr(value, "__dict__"):
        return kind, [(key, described(item, seen)) for key, item in vars(value).items()]
    return (kind,)


def outcome(nb, cell, own_names):
    """What one run shows, raises, and leaves in the notebook and in the log file."""
    shown = nb.attempt(cell)
    error = shown.error
    stdout = shown.stdout
    failure = None
    if error is not None:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if re.match(r"<ipython-input", frame.filename)]
        lines = [frame.line for frame in own if "get_ipython" not in frame.line]
        failure = type(error).__name__, str(error), lines[-1]
        stdout = re.split(r"(?:\x1b\[[0-9;]*m)?-{20}", stdout)[0]
    names = sorted(name for name in nb.shell.user_ns if name not in own_names and name[0] != "_")
    seen = {}
    return {
        "stdout": stdout,
        "error": failure,
        "value": described(shown.value, {}),
        "file": Path(LOG).read_text() if Path(LOG).exists() else None,
        **{name: described(nb[name], seen) for name in names},
    }


def runs(nb, setup, cell, first_line, between=("pass",)):
    """The outcomes of running `cell` after `setup`, and again after each of the cells `between`."""
    own_names = set(nb.shell.user_ns)
    Path(LOG).unlink(missing_ok=True)
    try:
        nb.run(setup)
        outcomes = [outcome(nb, f"{first_line}\n{cell}", own_names)]
        for edit in between:
            nb.run(edit)
            outcomes.append(outcome(nb, f"{first_line}\n{cell}", own_names))
        return outcomes
    finally:
        for name in set(nb.shell.user_ns) - own_names:
            del nb.shell.user_ns[name]


def is_close(ours, plain):
    """Whether two descriptions are equal, but for the rounding of float32."""
    if isinstance(plain, list | tuple) and isinstance(ours, list | tuple):
        return len(ours) == len(plain) and all(map(is_close, ours, plain))
    if type(plain) is float and type(ours) is float:
        return bool(np.isclose(ours, plain, rtol=2e-5, atol=2e-6, equal_nan=True))
    return ours == plain


def assert_as_plain(nb, setup, cell, first_line="%%tracefn --run", between=("pass",)):
    plain = runs(nb, setup, cell, "# plain", between)
    is_automatic = first_line == "auto"
    nb.run(f"%tracefn auto {'on' if is_automatic else 'off'}")
    ours = runs(nb, setup, cell, "# auto" if is_automatic else first_line, between)
    nb.run("%tracefn auto off")
    for number, (got, wanted) in enumerate(zip(ours, plain, strict=True), 1):
        differing = {
            name: (got.get(name), wanted.get(name))
            for name in got | wanted
            if not is_close(got.get(name, "absent"), wanted.get(name, "absent"))
        }
        assert not differing, f"Run {number} of\n{cell}\ngave, beside the plain cell: {differing}"
    return plain
