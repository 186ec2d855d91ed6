"""A run cell leaves, shows and raises what the plain cell does."""

import warnings

import pytest

from cells.programs import SETUP
from cells.twins import assert_as_plain
from support import model_library, storms_expected

CELLS = {
    # Names, types and identities.
    "python values": "d = 3\ne = 'text'\nf = [1, 2.5, None]\ng = np.arange(3) / 7\nh = a * d",
    "numpy stays numpy": "dt = stamps[1:] - stamps[:-1]\nd = a + dt\nhost += 1",
    "wide ints": "ids = np.array([1_700_000_000_123, 1_700_000_000_456])\nd = a * (ids[1] - ids[0])",
    "a chosen number": "best, least = 0.0, jnp.inf\nfor lr in [1.0, 0.3, 0.01]:\n    value = ((a * lr - 1) ** 2).mean()\n    if value < least:\n        best, least = lr, value",
    "aliases": "d = e = a * 2\nf = same(d)\ng = same(params)\nh = [d, g]",
    "dict order": "d = ordered(params) + 1\ne = {k: v + d for k, v in params.items()}",
    "a type that depends on the path": "d = a * 2 if a.sum() > 0 else None\ne = None if a.sum() > 0 else a",
    "text": "d = f'{a.sum() * 2:.2f}', str(a + 1), '%s' % (a * 2), repr(a - 1)",
    "closures and generators": "k = 2\nfs = [lambda: a * k]\ng = (a * j for j in range(3))\nk = 3\nd = fs[0]() + next(g)",
    "a class": "class C:\n    def f(self): return a * k\nk = 2\nd = C().f() + 1\ndel C",
    "del": "t = a * 2\nd = t + 1\ndel t",
    "a qualified name": "d = a * 2\nf = lambda: d",
    # Python's and NumPy's arithmetic in a helper.
    "a time": "for i in range(6):\n    a = since(a, now + i)",
    "large ints": "for i in range(6):\n    a = squared(a, i + 1)",
    "float64": "for i in range(6):\n    a = centred(a, stamps + i)",
    "a number as text": "def f(x, k): return x * 2 % 7 + {'b4': b}.get(f'b{k}', 1)\ndef g(x, k): return x * 2 + len(str(k) + repr([k + 1]))\nfor i in range(6):\n    history.append(f(a, i % 5))\n    history.append(g(a, i))",
    "a type test": "for i in range(6):\n    a = typed(a, i) + typed(a, host)",
    "a number that is returned": "for i in range(6):\n    a, m = both(a, m)\n    b, d = as_array(b, i)",
    "a count in a pytree": "for i in range(6):\n    state = state.advance(a)",
    "a number in a global": "for n in range(6):\n    a = with_globals(a) + jax.grad(loss)(a, 1)",
    "arrays of each kind in turn": "def f(v, x): return v * 2, x + 1, str(v.dtype), v - v[0]\nfor v in [a] * 6 + [stamps, a, np.ones(3, 'f'), stamps] * 4:\n    history.append(f(v, b))",
    "numbers of each kind in turn": "for v in [jnp.asarray(1.0)] * 6 + [1.0, np.float32(1), jnp.float32(1), np.float64(1)] * 4:\n    history.append(both(a, v))",
    "NumPy arrays in globals": "def f(x): return x + (times - times[0]), times * 2\ndef g(x): return x + (batch['t'] - batch['t'][0])\nfor i in range(14):\n    times, batch = stamps * (i + 1), {'t': stamps * i}\n    history.append(f(a))\n    history.append(g(a))",
    "an edit after a trace was given up": "def f(x):\n    y = x + jnp.asarray(host) * 2 % 3\n    if y.ndim: print('here')\ndef g(x): return (x * jnp.asarray(stamps)).tolist()\nf(a), g(a)\nhost += 1\nstamps *= 2\nd = jnp.array(host).tolist(), jnp.array(stamps).tolist()",
    "a buffer that is filled again": "for i in range(6):\n    buffer[:] = i\n    history.append(a * buffer + 1)",
    "two copies of a NumPy array": "def f(x, h): return x * 2 + 1, h.copy(), h.copy()\nfor i in range(6):\n    c, d, e = f(a, host * i)\n    d += 1\n    history.append(e)",
    "a NumPy constant that changes later": "def f(x, h):\n    w = np.ones(3)\n    u = h * w\n    w += 5\n    return x * u + 1\nfor i in range(6):\n    history.append(f(a, host + i))",
    "singledispatch": "size = functools.singledispatch(lambda k: 10)\nsize.register(int, lambda k: 1)\ndef f(x, k): return x % 7 * 2 + size(k)\nfor i in range(6):\n    a = f(a, i)\nfor j, item in enumerate(many):\n    b = f(b, j)\ndel size",
    "a float in a library's filter": "import equinox as eqx\ndef f(x, k): return x + len(jax.tree.leaves(eqx.filter([x, k], eqx.is_array)))\nfor i in range(6):\n    a = f(a, i / 2)",
    # Conversions from 64 bits.
    "an array under two names": "def f(x, t):\n    u = jnp.asarray(t)\n    return x + (t - t[0]), u - u[0], t * 2, jnp.atleast_1d(t) * 2\nfor i in range(6):\n    history.append(f(a, stamps + i))\n    history.append(jnp.asarray(i) * a + jnp.asarray(i / 2))",
    "a conversion that changes nothing": "def f(x, t): return x * 2 + 1, jnp.ravel(t) - 1.7e9\ndef g(x, k): return x * 2 + 1, jnp.floor(k)\nfor i in range(6):\n    history.append(f(a, stamps + i))\n    history.append(g(a, i))",
    "ints to floats": "for i in range(6):\n    ids = np.arange(3) + 10 ** (i + 6)\n    history.append(jnp.asarray(ids, jnp.float32) * a + jnp.float32(ids))",
    "floats to ints": "for i in range(6):\n    t = 2.0 ** (i + 20) + 1\n    history.append(jnp.asarray(np.full(3, t), dtype=int) % 2 + jnp.int32(t) % 2 + ints)",
    "floats to truths": "for i in range(6):\n    history.append(jnp.asarray(np.full(3, 0.1 ** (i * 11)), dtype=bool) * a)",
    "an int that outgrows its dtype": "for i in range(6):\n    d = jnp.array(i * 60, jnp.uint8) + ints",
    "a negative seed": "for i in range(6):\n    d = jax.random.normal(jax.random.fold_in(jax.random.key(0), 4 - i)) + a",
    "powers of ints": "for i in range(6):\n    history.append((ints + 2) ** (i * 20) + 1)\nfor i in range(6):\n    d = ints ** (4 - i) + 1",
    # Effects.
    "a default that counts": "import dataclasses, itertools\n@dataclasses.dataclass\nclass C:\n    x: object\n    k: int = dataclasses.field(default_factory=itertools.count().__next__)\nfor i in range(6):\n    d = C(a * 2 + 1)\n    history.append(d.k)\ndel C, d",
    "a finaliser": "class C:\n    def __del__(self): history.append('gone')\n    def f(self, x): return x * 2 + b\nfor i in range(6):\n    d = C()\n    a = d.f(a) % 7\n    d = None\n    history.append(i)\ndel C",
    "a resize": "d = np.zeros(3)\na = a * 2 + 1\nd.resize(5)",
    "a helper that reads what was just assigned": "for i in range(6):\n    a = a + 1\n    b = with_globals(b)",
    "a print in a helper": "for i in range(6):\n    a = noisy(a * 2) - partly(a) + sometimes(a, i)",
    "a print under grad": "for i in range(6):\n    a = a + jax.grad(lambda x: sometimes(x, i).sum())(a)",
    "a library's print": "import equinox as eqx\ndef shown(x):\n    eqx.tree_pprint(x)\n    return x + 1\nfor i in range(4):\n    a = shown(a * 2)",
    "state in a helper": "for i in range(6):\n    a = (counted(a) + logged(a) + switched(a) + meter.add(a)) % 5\n    box.on = False",
    "draws and iterators": "for i in range(6):\n    a = drawn(a) + ticked(a) + rng.normal()",
    "files": "for i in range(6):\n    a = written(a)\n    open('log.txt', 'a').write(str(a.sum()))\n    d = open('log.txt').read()",
    "arguments changed in place": "for i in range(6):\n    a = edited(a, host)\n    params = filled(params, a)",
    "a try in a helper": "for i in range(6):\n    a = careful(a * 2) % 5",
    "a cache": "@functools.cache\ndef table_of(k):\n    print('made', k)\n    return jnp.arange(3.0) * k\ndef use(x): return x + table_of(2)\nfor i in range(4):\n    a = use(a)",
    "print options": "with np.printoptions(precision=2):\n    print(a * 1.23456)",
    "a registration": "class C: pass\njax.tree_util.register_pytree_node(C, lambda c: ((), 0), lambda *_: C())\nd = a * 2\ndel C",
    "a callback": "def shown(x):\n    jax.debug.callback(lambda v: history.append(float(v)), x.sum(), ordered=True)\n    return x + 1\nfor i in range(4):\n    a = shown(a)\n    history.append(i)",
    "a pytree that drops an attribute": "state.scale = 3\ndef scaled(s): return s.x * getattr(s, 'scale', 1)\nd = scaled(state) + 1",
    # Frames.
    "eval and globals": "d = a * 2\ne = eval('d + 1')\nglobals()['f'] = e * 2\ng = f + 1",
    "a star import": "from math import *\nd = a * pi",
    "locals in a function": "def f(x):\n    for j in range(12):\n        x = x + j\n    return sorted(locals())\nd = f(a)",
    "a method with private names and super": "class C(Meter):\n    __k = 2\n    def add(self, x):\n        for j in range(12):\n            x = super().add(x * self.__k)\n        return x\nd = C().add(a)\ndel C",
    "nonlocal": "def f(x):\n    def bump():\n        nonlocal x\n        x = x + 1\n    for j in range(12):\n        x = x * 2 % 7\n        bump()\n    return x\nd = f(a)",
    "deep recursion": "for i in range(2):\n    a = recursive(a, 700)",
    "a DataFrame": "import pandas as pd\nframe = pd.DataFrame({'u': [1.0, 2, 3]})\nd = a * frame['u'].values\nframe['v'] = d + 1\ne = len(frame.query('v > @n'))",
    "a match": "for i in range(4):\n    match i:\n        case 1: a = a + 1\n        case _: a = a * 2",
    "a loop's else": "for i in range(4):\n    a = a + 1\nelse:\n    a = a * 2\nwhile a[0] < 9:\n    a = a + 1\nelse:\n    d = a - 1",
    # Errors.
    "an error midway": "d = a * 2\nprint('before')\ne = d @ jnp.ones(4)\nprint('after')",
    "an error late in a loop": "for i in range(9):\n    a = a + 1\n    b = b * (1 // (7 - i))\n    c = c + 1",
    "an error in a helper": "for i in range(9):\n    b = b + 1\n    a = failing(a, i // 3)",
    "an error in a split function": "def f(x):\n    global b\n    for j in range(20):\n        b = x = x + 1\n        x = x * [1][j // 15]\nf(a)",
    "an error on every iteration": "for i in range(9):\n    try:\n        a = a + 1\n        d = a + missing\n    except NameError:\n        n += 1",
    "an int that outgrows an array": "for i in range(9):\n    b = b + 1\n    ints = ints + 100**i",
    "a local with no value": "def f(x):\n    for j in range(12):\n        x = x * 2 % 7\n        if j > 10: x = x + later * 2\n    later = 1\nf(a)",
    "an exit from a helper": "def f(x):\n    global b\n    b = x * 2\n    raise KeyboardInterrupt\nd = f(a) + 1",
    "an interrupt": "for i in range(9):\n    a = a + 1\n    if i == 6: raise KeyboardInterrupt",
    # Loops that an array drives.
    "a loop over an array": "best, total, seen = 0, 0.0, 0\nfor item in many:\n    total += item\n    best = item if item > best else best\n    seen += 1",
    "enumerate and zip": "for j, item in enumerate(many):\n    a = a + item\nfor u, v in zip(many, many * 2):\n    b = b + u * v",
    "a while with a count and a time": "steps, t, v = 0, 0.0, jnp.int32(703)\nwhile v != 1:\n    v = v // 2 if v % 2 == 0 else 3 * v + 1\n    steps += 1\n    t += 0.1",
    "a long while with a break": "v = jnp.int32(0)\nwhile True:\n    v = v + 1\n    if v % 2: continue\n    if v > 2000: break",
    "a number or an array": "for item in many:\n    d = max(item, 1.0)\n    e = item if item > 1 else 0",
    "two dicts that swap": "d, e = {'v': a}, {'v': b}\nf = [d, e]\nfor item in many[:-1]:\n    d, e = e, d\n    c = c + d['v'] * item\nd['v'] = 7\nfor item in many:\n    d, e = e, d\n    c = c + item\nd['v'] = 8",
    "a break from an array": "for j, item in enumerate(many):\n    a = a + item\n    if j == 70: break",
    "two names for an array": "for item in many:\n    a = a + item\n    b = c",
    "a flag": "found = False\nfor item in many:\n    a = a + item\n    if a[0] > 60: found = True",
}


@storms_expected
@pytest.mark.parametrize("first_line", ["%%tracefn --run", "auto"])
@pytest.mark.parametrize("name", CELLS)
def test_a_cell_does_what_the_plain_cell_does(nb, name, first_line):
    cell = CELLS[name]
    if first_line == "auto":  # Its loops have to be long enough.
        cell = cell.replace("range(6)", "range(14)")
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        assert_as_plain(nb, SETUP, cell, first_line)


@storms_expected
@pytest.mark.parametrize(
    "edit",
    [
        "n = 4",
        "a = a + 1",
        "b = np.array([1.0, 2, 3])",
        "params = dict(reversed(params.items()))",
        "def pure(x): return x - 1",
        "def pure(x):\n    print('edited')\n    return x",
        "def pure(x, k=3): return x * k",
        "host[0] = 9",
    ],
)
def test_an_edit_between_runs_is_followed(nb, edit):
    cell = "for i in range(5):\n    c = (pure(c) + with_globals(b) + ordered(params) + host) % 7"
    assert_as_plain(nb, SETUP, cell, between=[edit, "pass", "n = 5"])


def test_a_helper_that_the_cell_makes_again_is_compared_with_the_last(nb):
    cell = (
        "def make(k): return lambda x: x * k + n\nf = make(m)\nfor i in range(4):\n    a = f(a) % 7"
    )
    assert_as_plain(nb, SETUP, cell, between=["m = 4", "n = 1", "pass"])


TRAINING = {
    "optax": (
        "import optax; tx = optax.adam(0.1); p = {'w': x}; s = tx.init(p); key = jax.random.key(0)",
        "key, sub = jax.random.split(key)\n"
        "    g = jax.grad(lambda p: (p['w'] * jax.random.normal(sub, 3)).sum())(p)\n"
        "    u, s = tx.update(g, s)\n    p = optax.apply_updates(p, u)",
        "p['w']",
    ),
    "equinox": (
        "import equinox as eqx; m = eqx.nn.MLP(3, 1, 4, 1, key=jax.random.key(0))",
        "g = eqx.filter_grad(lambda m: m(x).sum())(m)\n    m = eqx.apply_updates(m, g)",
        "m(x)",
    ),
    "flax.nnx": (
        "import optax; from flax import nnx\n"
        "m = nnx.Sequential(nnx.Linear(3, 3, rngs=nnx.Rngs(0)), nnx.BatchNorm(3, rngs=nnx.Rngs(0)))\n"
        "o = nnx.Optimizer(m, optax.sgd(0.1), wrt=nnx.Param)",
        "g = nnx.grad(lambda m: m(jnp.stack([x, 3 * x]))[0].sum())(m)\n    o.update(m, g)",
        "jnp.append(m.layers[1].mean[...] + m.layers[1].bias[...], o.step[...])",
    ),
    "flax.linen": (
        "import optax, flax.linen as nn; from flax.training.train_state import TrainState\n"
        "m = nn.Dense(1); p = m.init(jax.random.key(0), x)\n"
        "s = TrainState.create(apply_fn=m.apply, params=p, tx=optax.sgd(0.1))",
        "g = jax.grad(lambda p: s.apply_fn(p, np.ones(3) / 2).sum())(s.params)\n"
        "    s = s.apply_gradients(grads=g)",
        "jnp.append(m.apply(s.params, x), s.step * (type(s.step) is int))",
    ),
}


@pytest.mark.parametrize("library", TRAINING)
def test_a_training_loop_is_one_program_with_the_plain_result(nb, library):
    model_library(library)
    setup, step, result = TRAINING[library]
    loop = f"for i in range(6):\n    {step}"
    nb.run(f"{setup}\n{loop}")
    plain = nb.value(result)
    nb.run(setup)
    assert "as one program (1 trace, 6 calls)." in nb.run(f"%%tracefn\n{loop}").text
    assert nb.value(result) == pytest.approx(plain, rel=1e-4, abs=1e-5)


def test_a_library_with_state_of_its_own_runs_as_python(nb):
    model_library("numpyro")
    setup = "import numpyro, numpyro.distributions as dist\nhistory = []\n"
    setup += "def draw(mean): return numpyro.sample('v', dist.Normal(mean)) * 2"
    cell = "with numpyro.handlers.seed(rng_seed=0):\n    for i in range(4):\n        history.append(draw(x))"
    assert_as_plain(nb, setup, cell)


def test_a_plot_and_a_progress_bar_are_those_of_the_plain_cell(nb):
    setup = "import io, tqdm; from matplotlib.figure import Figure"
    cell = """text, axes = io.StringIO(), Figure().add_subplot()
for i in (bar := tqdm.tqdm(range(5), file=text, mininterval=0, bar_format="{n} {desc}")):
    y = jnp.sin(x * i) + 1
    bar.set_description(f"{y.sum():.2f}")
    axes.plot(x, y * 2)
bars, lines = text.getvalue(), [line.get_ydata().tolist() for line in axes.lines]"""
    plain, _ = assert_as_plain(nb, setup, cell)
    assert len(plain["lines"][1]) == 5


def test_a_variable_is_updated_once_for_each_iteration(nb):
    nb.run("total = tracefn.Variable(0.0)")
    for _ in range(2):
        nb.run("%%tracefn\nfor i in range(5):\n    total.assign_add(x.sum() * i)\nsame = total")
    assert (float(nb["total"].read_value()), nb["same"] is nb["total"]) == (60, True)


def test_a_warning_is_given_as_often_as_in_the_plain_cell(nb):
    nb.run("import warnings\ndef f(x):\n    warnings.warn('old')\n    return x + 1")
    counts = []
    for first_line in ("", "%%tracefn\n"):
        loop = "for i in range(5):\n    y = f(x * 2) + np.float64(1) / 0\n"
        recording = "with warnings.catch_warnings(record=True, action='always') as seen:\n"
        nb.run(first_line + recording + "".join(f"    {line}\n" for line in loop.splitlines()))
        counts.append([str(warning.message) for warning in nb["seen"]])
    assert counts[0] == counts[1]
    assert len(counts[0]) == 10


def test_a_change_is_made_once_while_another_thread_runs_the_users_code(nb):
    nb.run(
        "import threading\ndone, log = threading.Event(), []\n"
        "def wait(): done.wait()\ndef f(x):\n    log.append(1)\n    return x + 1\n"
        "threading.Thread(target=wait).start()"
    )
    try:
        nb.run("%%tracefn\nfor i in range(5):\n    x = f(x * 2)")
    finally:
        nb["done"].set()
    assert nb["log"] == [1] * 5
