"""Seeded programs that combine a holder, a route to it, an edit, a write, and a loop or branch.

`python -m guards.programs 20000`, in the `tests` folder, runs many.
"""

import collections
import random
import sys
import warnings
from typing import NamedTuple

import jax
import numpy as np

import tracefn
from guards.worlds import Twins
from support import f32


class Holder(NamedTuple):
    """`{v}` is the first value, and `{h}` the holder."""

    make: str
    place: str
    other_reads: tuple[str, ...] = ()
    takes_arrays: bool = True


HOLDERS = [
    Holder("{{'k': {v}, 'j': 1}}", "{h}['k']", ("{h}.get('k')", "{h}[KEY]", "list({h}.values())[0]", "dict(**{h})['k']")),
    Holder("[{v}, 1]", "{h}[0]", ("{h}[-2]", "next(iter({h}))", "[*{h}][0]")),
    Holder("Box(k={v})", "{h}.k", ("getattr({h}, KEY)", "vars({h})['k']", "operator.attrgetter('k')({h})")),
    Holder("types.SimpleNamespace(k={v})", "{h}.k", ("getattr({h}, 'k')",)),
    Holder("argparse.Namespace(k={v})", "{h}.k", ("vars({h})[KEY]",)),
    Holder("Data({v})", "{h}.k", ("{h}.got()", "{h}.shown", "dataclasses.replace({h}).k")),
    Holder("Slots({v})", "{h}.k", ("{h}()",)),
    Holder("type('K', (), {{'k': {v}}})", "{h}.k", ("{h}().k",)),
    Holder("Box(inner={{'rows': [Box(k={v})]}})", "{h}.inner['rows'][0].k", ("[r.k for r in {h}.inner['rows']][0]",)),
    Holder("collections.OrderedDict(k={v})", "{h}['k']", ("next(iter({h}.values()))",)),
    Holder("collections.defaultdict(float, k={v})", "{h}['k']", ("{h}[KEY]",)),
    Holder("collections.UserDict(k={v})", "{h}['k']", ("{h}.get('k')", "list({h}.items())[0][1]")),
    Holder("module({v})", "{h}.k", ("getattr({h}, KEY)",)),
    Holder("ConfigDict({{'k': {v}}}, type_safe=False)", "{h}.k", ("{h}.get('k')", "{h}['k']", "{h}.to_dict()['k']")),
    Holder("Model(k={v})", "{h}.k", ("dict({h})['k']",)),
    Holder("collections.deque([{v}])", "{h}[0]", ("list({h})[0]",), False),
    Holder("np.array([{v}, 1.0])", "{h}[0]", ("{h}.sum() - 1",), False),
    Holder("array.array('d', [{v}])", "{h}[0]", ("sum({h})",), False),
    Holder("pd.DataFrame({{'k': [float({v})]}})", "{h}.loc[0, 'k']", ("{h}['k'].sum()", "{h}.k.values[0]"), False),
    Holder("OmegaConf.create({{'k': {v}}})", "{h}.k", ("{h}['k']", "{h}.get('k')"), False),
]  # fmt: skip
DEFINITIONS = """
import pandas as pd, pydantic
from ml_collections import ConfigDict
from omegaconf import OmegaConf
KEY = 'k'; traces = 0; log = []; out = Box(last=None)
@dataclasses.dataclass
class Data:
    k: object
    def got(self): return self.k
    shown = property(got)
class Slots:
    __slots__ = ('k',)
    def __init__(self, k): self.k = k
    def __call__(self): return self.k
class Model(pydantic.BaseModel):
    k: typing.Any
def module(k):
    made = types.ModuleType('settings'); made.k = k
    return made
"""
# Each defines `read(x)`, which gives `x` times the value. `{r}` reads it from `c`.
ROUTES = [
    "def read(x): return x * {g}",
    "def read(x): return (lambda c: x * {r})(h)",
    "def make(c): return lambda x: x * {r}\nread = make(h)",
    "def read(x, c=h): return x * {r}",
    "read = functools.partial(lambda c, x: x * {r}, h)",
    "read = jax.vmap(functools.partial(lambda x, c: x * {r}, c=h))",
    "read = tracefn.function(lambda x: x * {g})",
    "class Owner:\n def __init__(self): self.c = h\n def f(self, x):\n  c = self.c\n  return x * {r}\nread = Owner().f",
    "find = {{'h': h}}.get\ndef read(x):\n c = find('h')\n return x * {r}",
    "view = {{'h': h}}.values()\ndef read(x):\n (c,) = view\n return x * {r}",
    "class Meta(type):\n c = property(lambda cls: h)\nclass K(metaclass=Meta): pass\ndef read(x):\n c = K.c\n return x * {r}",
]  # fmt: skip
PYTHON_WRITES = [
    "pass",
    "global traces; traces += 1",
    "{p} = min({p}, 2.0)",
    "{p} = {p} + 1",
    "{p} *= 0.5",
]
ARRAY_WRITES = ["{p} = {p} * 0.5 + x.mean()", "{p} += x[0]", "{p} = x[1]"]
OTHER_WRITES = ["out.last = y", "log.append(y)"]
FLOWS = [
    "y = read(x); {w}",
    "y = x; {w}; y = read(x)",
    "y = x\n if x[0] > 2:\n  y = read(x); {w}",
    "y = x\n for v in x:\n  y = y * 0.5 + read(x) + v; {w}",
    "y = x\n for i, v in enumerate(x):\n  y = y + read(x) * (i * 3 % 2) + v\n {w}",
    "y, n = x, 0\n while n < x[0]:\n  y, n = y * 0.5 + read(x), n + 1; {w}\n y = y * 2**-n",
    "y = x\n for _ in range(2):\n  y = y + read(x); {w}",
]  # fmt: skip


def run(seed):
    """Gives how the program ended: "right", "warned" or "refused". A wrong answer raises."""
    rng = random.Random(seed)
    holder = rng.choice(HOLDERS)
    kinds = ["{}.0", *["jnp.float32({})"] * holder.takes_arrays]
    kind, place = rng.choice(kinds), holder.place.format(h="h")
    reading = rng.choice([holder.place, *holder.other_reads])
    writes = [*PYTHON_WRITES[: 3 if "jnp" in kind else None], *OTHER_WRITES]
    writes += ARRAY_WRITES * holder.takes_arrays
    write = rng.choice([w for w in writes if not ("jnp" in kind and "min" in w)]).format(p=place)
    route = rng.choice(ROUTES).format(
        g=f"({reading.format(h='h')})", r=f"({reading.format(h='c')})"
    )
    source = (
        f"{DEFINITIONS}h = {holder.make.format(v=kind.format(3))}\n{route}\n"
        f"def body(x):\n {rng.choice(FLOWS).format(w=write)}\n return y"
    )
    twins, edits = Twins(source, jit_compile=rng.random() < 0.2), []
    for _ in range(5):
        x, before = f32([rng.choice([1, 3]), 2, 4]), _state(twins.traced, place)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", tracefn.FrozenValueWarning)
                twins.call(x)
            # Python's own writes are repeated only while they change what the body reads.
            is_rebound = any(edit.startswith("h = ") for edit in edits)
            if "x" in write or not ("min" in write or is_rebound):
                twins.agree_on(place)
            twins.agree_on(
                "[0 * len(log), *map(np.sum, log), 0 if out.last is None else out.last[0]]"
            )
        except tracefn.FrozenValueWarning:
            return "warned"
        except (TypeError, ValueError) as error:
            is_librarys = type(error).__module__.startswith("omegaconf")
            assert is_librarys or "`" in str(error), f"seed {seed}: {error!r}\n{source}"
            assert _state(twins.traced, place) == before, f"seed {seed}: it changed\n{source}"
            return "refused"
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, after {edits}:\n{source}\n{error}") from None
        value = kind.format(rng.randrange(1, 9))
        edit = rng.choice(["pass", f"{place} = {value}", f"{place} = {value}", "KEY = 'k'"])
        edits.append(f"h = {holder.make.format(v=value)}" if rng.random() < 0.15 else edit)
        twins.edit(edits[-1])
    return "right"


def _state(names, place):
    return float(eval(place, names)), len(names["log"]), np.asarray(names["out"].last).tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore", tracefn.RetracingWarning)
    outcomes = collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[run(seed)] += 1
        except Exception as failure:
            outcomes["WRONG"] += 1
            print(
                f"--- {seed}: {type(failure).__name__}: {str(failure).replace(DEFINITIONS, '')}",
                flush=True,
            )
        if seed % 500 == 0:
            jax.clear_caches()
    print(dict(outcomes))
