"""Writes random cells that mix array work with all else that a notebook does.

Their arrays hold small whole numbers, so that no rounding can change a branch. Run this file with
a range of seeds for a long search.
"""

import contextlib
import random
import tempfile
import textwrap

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from cells.twins import LOG, assert_as_plain
from kernelext.shells import Notebook
from support import tally_seeds

SETUP = f"""
import collections, dataclasses, functools, math, types
a, b, c = jnp.arange(3.0), jnp.array([2.0, 0, 5]), jnp.ones(3)
table, many = jnp.arange(24.0).reshape(8, 3) % 5, jnp.arange(70.0) % 3
ints, key = jnp.array([3, 1, 2]), jax.random.key(0)
host, stamps = np.array([1.0, 4, 2]), 1.7e9 + np.arange(3.0)
data, buffer = np.arange(24.0).reshape(8, 3) % 4, np.zeros(3, np.float32)
n, m, rate, now, flag, i = 2, 3, 0.5, 1.7e9, True, 1
params = {{"w": a, "b": b}}
history, grown, calls = [], jnp.ones(1), 0
rng, counter = np.random.default_rng(0), iter(range(10**6))
box = types.SimpleNamespace(x=c, k=2, on=False)
Pair = collections.namedtuple("Pair", "first count")
pair = Pair(a, 0)
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    x: jax.Array
    step: int
    def advance(self, by): return State((self.x + by) % 5, self.step + 1)
state = State(b, 0)
class Meter:
    def __init__(self): self.total, self.seen = jnp.zeros(3), 0
    def add(self, x):
        self.total = (self.total + x) % 9
        self.seen += 1
        return self.total
    @property
    def doubled(self): return self.total * 2
    def __call__(self, x): return x + self.total
meter = Meter()
say = functools.partial(print, "said")
def pure(x): return (x * 2 + 1) % 7
def with_globals(x): return (x + a * n) % 5
def since(x, t): return x + (t - 1.7e9)
def squared(x, k): return x + (k * k * 100_000 * 100_000) % 7
def centred(x, h): return x + (h - h.min())
def pick(x, k): return x * 2 if k % 2 else x + 1
def sized(x, k): return x + jnp.ones(k % 3 + 1).sum()
def typed(x, k): return x + isinstance(k, int) + 2 * isinstance(k, np.ndarray)
def converted(x, k): return x + jnp.asarray(k) * 2 % 3
def both(x, k): return x + 1, k + 1
def as_array(x, k): return x + 1, jnp.asarray(k)
def same(x): return x
def ordered(tree): return list(tree.values())[0] * 2 - list(tree.values())[1]
def careful(x):
    try: return x + float(x[0])
    except TypeError: return x
def clipped(x): return x if x.sum() > 6 else x + 1
def noisy(x):
    print("noisy", x.tolist())
    return x + 1
def sometimes(x, k):
    if k % 3 == 2: print("now", k)
    return x + 1
def partly(x):
    say(1)
    return x + 1
def counted(x):
    global calls
    calls += 1
    return x + calls % 3
def logged(x):
    history.append(x + 1)
    return x * 2 % 5
def switched(x):
    box.on = True
    return x + 1
def drawn(x): return x + rng.integers(0, 3)
def ticked(x): return x + next(counter) % 3
def written(x):
    with open({LOG!r}, "a") as file: file.write("ran;")
    return x + 1
def edited(x, h):
    h += 1
    return x + 1
def filled(tree, x):
    tree["w"] = x + 1
    return tree
def looped(x, times):
    kept = []
    for j in range(times):
        x = (x * 2 + j) % 7
        kept.append(x)
    return x + len(kept) % 2
def recursive(x, k): return x if k <= 0 else recursive((x + 1) % 4, k - 1)
def failing(x, k):
    y = x + 1
    return y * [1, 2][k]
jitted = jax.jit(pure)
def loss(x, k): return (x * x * (k % 3) + x * n).sum()
"""

# In a template, each capital in angle brackets stands for one of that table's entries.
TABLES = {
    "V": ["a", "b", "c"],
    "K": ["n", "m", "i", "i", "2", "(i + n)", "box.k", "len(history)", "pair.count", "state.step"],
    "H": ["host", "data[<K> % 8]", "(stamps - 1.7e9)", "buffer", "host * 2", "np.float32(2)"],
    "A": [
        *["<V>"] * 12,
        *"""(<A> + <A>); (<A> * <K> % 5); (<A> - <H>); (<H> + <A>); (-<A>); abs(<A>)
        jnp.maximum(<A>, <A>); jnp.roll(<A>, <K>); <V>[::-1]; (<A>).at[<K> % 3].set(1)
        table[<K> % 8]; table[<K> % 6 : <K> % 6 + 2].sum(0); table[rng.integers(0, 8, 2)].max(0)
        jnp.floor(<A> * rate); (<A> + (now + <K> - 1.7e9)); jnp.asarray(<H> * np.ones(3))
        jnp.full(3, <K> % 4 * 1.0); (<A> ** 2 % 7); params['w']; box.x; pair.first; state.x
        (<A> + <S>); jnp.where(<A> > 1, <A>, 0); (<A> if <T> else <A>); (<A> * ints)
        sum([<A>, <A>]); sum(x * 2 for x in (<A>, <A>)); jnp.stack([<V> + j for j in range(<K> % 3 + 1)])[-1]
        (lambda x: x + <K>)(<A>); jax.vmap(lambda x: x * (<K> % 3))(<A>); jax.grad(loss)(<A>, <K>)
        jax.lax.fori_loop(0, <K> % 3, lambda j, x: x + j, <A>); meter.doubled; meter(<A>)
        pure(<A>); pure(<A>); with_globals(<A>); since(<A>, now + <K>); since(<A>, stamps)
        squared(<A>, <K>); centred(<A>, stamps); pick(<A>, <K>); sized(<A>, <K>); typed(<A>, <K>)
        typed(<A>, host); converted(<A>, <K>); converted(<A>, host); same(<A>); ordered(params)
        careful(<A>); clipped(<A>); noisy(<A>); sometimes(<A>, <K>); partly(<A>); counted(<A>)
        logged(<A>); switched(<A>); drawn(<A>); ticked(<A>); written(<A>); edited(<A>, host)
        looped(<A>, <K> % 3); looped(<A>, 12); recursive(<A>, <K> % 3); jitted(<A>); meter.add(<A>)
        jax.grad(lambda x: sometimes(x, <K>).sum())(<A>); jax.grad(lambda x: counted(x).sum())(<A>)
        (<A> + jax.random.randint(jax.random.fold_in(key, <K>), (3,), 0, 3))""".replace(
            "\n", ";"
        ).split(";"),
    ],
    "S": ["<V>.sum()", "<V>[<K> % 3]", "(<V> @ <V>)", "<V>[<K> + 3]", "<V>.shape[0]", "len(<V>)"],
    "T": [
        *["<S> > 4", "<S> > 4", "<K> % 2", "flag", "not flag", "box.on", "(<V> == <V>).all()"],
        *["<S> > 2 and <K> < 4", "<V> is <V>", "0 < <S> < 9", "isinstance(d, int)"],
    ],
    "simple": [
        *["<V> = <A> % 7"] * 12,
        *"""<V> = <V>; <V> += <A> % 3; <V>, <V> = <A> % 5, <A> % 5; <V> = <V> = <A> % 3
        d = <S>; d = <K>; d = float(<S>); d = same(<H>); d = d + <S>; d = <H> * 2; d = <V>.shape
        n = (n + 1) % 5; m = int(<S>) % 4; rate = 1.5 - rate; now += 1; flag = not flag
        <V>, m = both(<V> % 5, m % 4); <V>, d = as_array(<V> % 5, <K>); d = max(<S>, 3)
        d = [<A>, <K>]; d = {'z': <A>, 'y': <H>}; d = (<A>, params); d = same(params)
        params = jax.tree.map(lambda p: (p + <K>) % 5, params); params['b'] = <A> % 5
        params = {'w': params['b'] + 1, 'b': <A> % 3}; params = filled(params, <A> % 3)
        params = {k: v % 3 for k, v in params.items()}; box.x = <A> % 5; box.k += 1
        box.x += 1; box.on = False; pair = Pair(<A> % 5, pair.count + 1); state = state.advance(<V>)
        history.append(<A>); history.append(float(<S>)); history += [<K>]; buffer[<K> % 3] = <S>
        buffer += 1; host = host[::-1]; grown = jnp.append(grown, <S>); key, d = jax.random.split(key)
        history.append(both([a, a, host, buffer][<K> % 4], m)); d = pure([rate, b, np.float32(2)][i % 3])
        print(<K>, (<A>).tolist()); print(f'{<S>:.1f}', end=' '); meter.add(<A>); noisy(<A>)
        open('log.txt', 'a').write(str(<S>)); d = open('log.txt', 'a+').tell(); d = jax.device_get(<A>)
        d = [pure(<V> + j) for j in range(<K> % 4)]; d = lambda: <V>; first, *d = <A>
        f = jax.grad(loss)\\n<V> = f(<V>, <K>) % 5; d = (e := <A>) + e; d = eval('a') + 1
        def f(x): return (x * n + b) % 5\\n<V> = jax.vmap(f)(<V>)[0]; d = <A>\\ndel d\\nd = 0""".replace(
            "\n", ";"
        ).split(";"),
    ],
    "error": [
        *["<V> = <A> @ jnp.ones(4)", "d = <A> * (1 // (<K> % 3))", "<V> = failing(<V>, <K> % 3)"],
        *["d = <A> + missing", "assert <S> < 9", "d, e = <A>", "d = <V> + 2**40 * <K>"],
        "raise KeyboardInterrupt",
    ],
    "edit": [
        *["pass", "pass", "n = 4", "rate = 1.0", "a = a + 1", "box.on = False", "host += 1"],
        *[
            "def pure(x): return x + 2",
            "b = np.array([1.0, 2, 3])",
            "params = dict(reversed(params.items()))",
        ],
    ],
}


def filled(rng, template, depth=0):
    """`<K>` keeps one value within a template, so that a slice has one length."""
    same_k = None
    while "<" in template and (start := _first_slot(template)) is not None:
        table = template[start + 1]
        choice = rng.choice(TABLES["V" if table == "A" and depth > 1 else table]).strip()
        choice = filled(rng, choice, depth + 1)
        if table == "K":
            choice = same_k = same_k or choice
        template = template[:start] + choice + template[start + 3 :]
    return template


def _first_slot(template):
    found = [template.find(f"<{name}>") for name in TABLES if f"<{name}>" in template]
    return min(found, default=None)


def block(rng, depth, in_loop=False):
    return "\n".join(statement(rng, depth, in_loop) for _ in range(rng.randint(1, 4 - depth)))


def statement(rng, depth, in_loop):
    kind = rng.choices(
        ["simple", "for", "if", "while", "rows", "try", "with", "function", "jump", "error"],
        [12, *[weight * (depth < 2) for weight in (4, 2, 1, 0.5, 0.5, 0.3, 1)], in_loop, 0.4],
    )[0]

    def body(in_loop=in_loop):
        return textwrap.indent(block(rng, depth + 1, in_loop), "    ")

    match kind:
        case "for":
            return f"for i in range({rng.choice([0, 2, 5, 13 - 8 * depth])}):\n{body(True)}"
        case "if":
            return f"if {filled(rng, '<T>')}:\n{body()}" + f"\nelse:\n{body()}" * rng.randint(0, 1)
        case "while":
            count, limit = f"count{depth}", rng.choice([3, 70 if not depth else 3])
            return (
                f"{count} = jnp.int32(0)\nwhile {count} < {limit}:\n    {count} += 1\n{body(True)}"
            )
        case "rows":
            rows = rng.choice(
                ["item in many", "i, item in enumerate(many)", "item in table[:3, 0]"]
            )
            rows = "item in table[:3, 0]" if depth else rows
            return f"for {rows}:\n    c = (c + item) % 5\n{body(True)}"
        case "try":
            return f"try:\n{body()}\nexcept Exception as error:\n    print(type(error).__name__)"
        case "with":
            return f"with np.printoptions(precision=1):\n{body()}"
        case "function":
            return _function(rng, depth)
        case "jump":
            return f"if {filled(rng, '<T>')}: {rng.choice(['break', 'continue'])}"
    return filled(rng, rng.choice(TABLES[kind]).strip()).replace("\\n", "\n")


def _function(rng, depth):
    """A function with variables of its own, and a call of it."""
    own = "a, b, d, i, m, params, rate"
    shared = "c, n, now, flag, pair, state, history, buffer, host, grown, key"
    body = f"global {shared}\nfor i in range({rng.choice([2, 12])}):\n"
    body += textwrap.indent(block(rng, depth + 1, True), "    ") + f"\nreturn {own}"
    return f"def work({own}):\n{textwrap.indent(body, '    ')}\n{own} = work({own})"


def check(nb, seed):
    """Compares one generated cell with its plain run. Says whether it had a region."""
    rng = random.Random(seed)
    cell = block(rng, 0) + "\n" + block(rng, 0)
    cell += f"\n{filled(rng, '<A>')}" * rng.randint(0, 1)
    first_line = rng.choice(["%%tracefn --run"] * 4 + ["auto", "%%tracefn --run --no-xla"])
    assert_as_plain(nb, f"{SETUP}\nd = 0", cell, first_line, [rng.choice(TABLES["edit"])])
    cells = nb.session.run_cells
    has_region = any(region.counts.calls for each in cells for region in each.regions.values())
    cells.clear()
    return "with regions" if has_region else "all Python"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        notebook = Notebook(
            InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        )
        notebook.run("%load_ext tracefn\nimport jax, jax.numpy as jnp, numpy as np, tracefn")
        tally_seeds(lambda seed: check(notebook, seed))
