import jax
import numpy as np
import pytest

from support import model_library


def traces(nb, name):
    return nb.session.function(name).tracing_count


def test_it_runs_now_and_a_second_run_is_another_call(nb):
    cell = "%%tracefn\ny = x * 2\ny.sum()"
    assert nb.value(cell) == 6
    nb.run("x = x + 1")
    assert nb.value(cell) == 12
    assert nb["y"].tolist() == [2, 4, 6]
    assert traces(nb, "y") == 1
    nb.run("x = jnp.ones(5)")
    assert "f32[3] → f32[5]" in nb.run(cell).text


def test_a_python_value_is_guarded(nb):
    nb.run("scale = 2.0")
    cell = "%%tracefn --name scaled\n(x * scale).sum()"
    assert nb.value(cell) == 6
    nb.run("scale = 3.0")
    shown = nb.run(cell)
    assert shown.value == 9
    assert "2.0 → 3.0" in shown.text
    assert "scaled: 2 calls, 2 traces" in nb.run("%tracefn why scaled").text


def test_dynamic_makes_a_number_an_argument(nb):
    for scale in (1.0, 2.0, 3.0):
        nb.run(f"scale = {scale}")
        assert nb.value("%%tracefn --dynamic scale\ny = x * scale\ny.sum()") == 3 * scale
    assert traces(nb, "y") == 1


def test_a_name_that_is_read_and_assigned_advances_on_each_run(nb):
    nb.run("state = {'w': x, 'steps': jnp.int32(0)}")
    for _ in range(3):
        nb.run("%%tracefn\nstate = {'w': state['w'] * 2, 'steps': state['steps'] + 1}")
    assert (nb["state"]["w"].tolist(), nb["state"]["steps"]) == ([0, 8, 16], 3)
    assert traces(nb, "state") == 1


HELPERS = """
w = jnp.float32(1)
k = 1
def times_w(v): return v * w
def times_k(v): return v * k
class Model:
    def __call__(self, v): return times_w(v)
model, slope = Model(), jax.grad(lambda v: times_w(v).sum())
traced = tracefn.function(times_w)
"""


@pytest.mark.parametrize(
    "cell",
    [
        "a = 3\nb = 'text'\nc = [1, 2.5, None]\nd = np.arange(3) / 7",
        "a = {'z': x * 2, 'n': 3, 'tags': {'t'}, 'host': np.arange(2.0)}",
        "a, (b, c) = x[0], (x.shape, x.dtype.name)",
        "a = x\nfor b in range(3):\n    a = a + b",
        "if x.sum() > 1:\n    a = x\nelse:\n    a = -x",
        "a = [x * i for i in range(2)]\nb = (c := 4) + 1",
        "k += 1\na = x * k",
        "def a_(v): return v * b\nb = 2\na = a_(x)",
        "import math\nfrom math import pi as b\na = x * math.floor(b)",
        "a = 1\ntry:\n    a = {}[0]\nexcept KeyError as c:\n    b = x",
        "w = w + 1\na = times_w(x)",
        "a = times_w(x)\nw = w * 3\nb = model(x)\nc = slope(x)\nd = traced(x)",
        "a = x\nfor k in range(2, 4):\n    a = times_k(a)",
        "a = x\nif x.sum() < 0:\n    w = w * 5\nelse:\n    a = times_w(x)\nb = times_w(x)",
        "k = 1\nwhile times_k(1) < 20:\n    k = k * 2\na = x * k",
    ],
)
def test_each_run_leaves_what_the_plain_cell_would(nb, cell):
    def runs(magic):
        nb.run(HELPERS)
        for _ in range(2):
            nb.run(magic + cell)
            yield {name: nb.shell.user_ns.pop(name) for name in "abcd" if name in nb}
            yield nb["w"], nb["k"]

    plain, traced = list(runs("")), list(runs("%%tracefn --run\n"))
    assert jax.tree.structure(traced) == jax.tree.structure(plain)
    for got, wanted in zip(jax.tree.leaves(traced), jax.tree.leaves(plain), strict=True):
        assert type(got) is type(wanted)
        if isinstance(wanted, jax.Array):
            np.testing.assert_allclose(got, wanted, rtol=1e-6)
        else:
            assert np.array_equal(got, wanted)


def test_a_helper_cannot_follow_a_global_through_a_run_time_loop(nb):
    nb.run(HELPERS)
    assert "line 2" in str(nb.fails("%%tracefn\nwhile times_w(1.0) < 20:\n    w = w * 2"))
    assert nb["w"].item() == 1


def test_a_python_result_is_new_on_each_run(nb):
    cell = "%%tracefn\nlog = []\nsame = log\nmixed = {'y': x + 1, 'seen': set()}"
    nb.run(cell)
    nb.run("log.append(1); mixed['seen'].add(1)")
    nb.run(cell)
    assert (nb["log"], nb["mixed"]["seen"]) == ([], set())
    assert nb["same"] is nb["log"]


def test_a_name_for_an_existing_object_is_that_object(nb):
    nb.run("import sys; cfg = {'sizes': [1, 2]}; host = np.arange(3.0); params = {'w': x}")
    nb.run("%%tracefn\nfrom sys import path\na = cfg['sizes']\nb = host\nc = params\nd = sys.argv")
    assert all(nb.value("path is sys.path, a is cfg['sizes'], b is host, c is params"))
    assert nb["d"] is nb["sys"].argv


def test_a_function_from_the_cell_sees_the_notebook_afterwards(nb):
    nb.run("%%tracefn --run\nk = 2\ndef f(v): return v * k\ng = lambda: x + k\ny = f(x)")
    nb.run("k = 5")
    assert (nb.value("f(1)"), nb.value("g()")) == (5, [5, 6, 7])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("k = 2\nfs = [lambda: k]", "`fs` holding a function tied to the traced cell's `k`"),
        ("k = 2\nclass C:\n    def f(self): return k", "`C` holding a function tied"),
        ("g = (i for i in range(3))", "`g` holding a generator"),
        ("import types\nbox = types.MappingProxyType({0: x + 1}).values()", "hides a traced value"),
        ("y = x\n%time z = y", "A magic or a shell command in line 3"),
        ("y = eval('x')", "`eval` in line 2"),
        ("return x", "`return` in line 2 belongs in a function"),
    ],
)
def test_what_cannot_be_written_back_is_refused(nb, cell, message):
    before = set(nb.shell.user_ns)
    assert message in str(nb.fails(f"%%tracefn --run\n{cell}"))
    assert {name for name in set(nb.shell.user_ns) - before if name[0] != "_"} == set()


def test_a_default_keeps_the_value_that_it_had(nb):
    nb.run("%%tracefn\nk = 2\nf = lambda k=k: k\nk = 3")
    assert nb.value("f()") == 2


def test_a_name_that_one_branch_assigns_is_assigned_only_if_it_is_taken(nb):
    cell = "%%tracefn\ny = x\nif x.sum() > 0:\n    z, tag = x * 2, 'up'\n    y = z + 1"
    nb.run("z = 7; x = -x")
    nb.run(cell)
    assert (nb["z"], "tag" in nb) == (7, False)
    nb.run("x = -x")
    assert "1 trace" not in nb.run(cell).text
    assert (nb["y"].tolist(), nb["z"].tolist(), nb["tag"]) == ([1, 3, 5], [0, 2, 4], "up")


def test_a_name_that_a_run_time_loop_assigns_stays_if_it_takes_no_turn(nb):
    cell = "%%tracefn\nfor i in range(n):\n    last = x * i"
    nb.run("i = last = None; n = jnp.int32(0)")
    nb.run(cell)
    assert (nb["i"], nb["last"]) == (None, None)
    nb.run("n = jnp.int32(3)")
    nb.run(cell)
    assert (nb["i"], nb["last"].tolist()) == (2, [0, 2, 4])


def test_a_name_whose_type_depends_on_the_path_is_not_lost(nb):
    nb.run("z = 7")
    error = nb.fails("%%tracefn\ny = x\nif x.sum() > 0:\n    z = x\nelse:\n    z = None")
    assert "`del z`" in str(error)
    assert (nb["z"], "y" in nb) == (7, False)


def test_dicts_keep_their_order_on_the_way_in_and_out(nb):
    cell = "%%tracefn\nfirst = next(iter(d.values()))\nout = {k: v + 1 for k, v in d.items()}"
    for keys in ("za", "az", "za"):
        nb.run(f"d = dict(zip({keys!r}, [x, x * 5]))")
        nb.run(cell)
        assert (list(nb["out"]), nb["first"].tolist()) == (list(keys), [0, 1, 2])


@pytest.mark.parametrize("text", ["f'{x.sum()}'", "[str(x)]", "{'k': '%s' % x}", "{repr(x): 1}"])
def test_the_text_of_a_traced_value_is_refused(nb, text):
    assert "text that was made from a traced value" in str(nb.fails(f"%%tracefn\nmsg = {text}"))
    assert "msg" not in nb


@pytest.mark.parametrize(
    "change",
    [
        "c.lr *= 0.5",
        "c.update(lr=3.0)",
        "df['a'] = 2.0",
        "df.loc[0, 'a'] = 2.0",
        "df.pop('a')",
    ],
)
def test_a_change_to_a_librarys_data_is_refused_and_undone(nb, change):
    nb.run(
        "import pandas as pd, ml_collections as mc\n"
        "c = mc.ConfigDict({'lr': 1.0}); df = pd.DataFrame({'a': [1.0, None]})"
    )
    assert "in place" in str(nb.fails(f"%%tracefn\n{change}"))
    nb.run("%%tracefn\ny = x * c.lr * df['a'].sum() * len(df)")
    assert nb["y"].tolist() == [0, 2, 4]


def test_earlier_versions_of_a_cell_do_not_keep_old_arrays(nb):
    nb.run("import gc, weakref; old = []")
    for version in range(3):
        nb.run("W = jnp.ones(1 << 19); old.append(weakref.ref(W))\ndef total(): return W.sum()")
        nb.run(f"%%tracefn\ny = x * total() + {version}")
    nb.run("gc.collect()")
    assert [reference() is None for reference in nb["old"]] == [True, True, False]


def test_del_removes_the_name(nb):
    nb.run("t = u = 1")
    nb.run("%%tracefn\nt = x * 2\ny = t + 1\ndel t\nif True:\n    del u")
    assert "t" not in nb
    assert "u" not in nb


OBJECTS = """
import collections
class Box:
    __slots__ = ("n",)
class Log:
    level = 0
    def __init__(self): self._lines = []
    def add(self, line): self._lines.append(line)
def note(line): history.append(line)
def tick():
    global ticks
    ticks += 1
history, table, log, box, ticks, tally = [], {"a": 1}, Log(), Box(), 0, collections.Counter("aa")
box.n, log.small = 0, np.zeros(2)
def state():
    return (list(history), dict(table), list(log._lines), log.small.tolist(), sorted(vars(log)),
            Log.level, box.n, ticks, dict(tally))
"""


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("history.append(y)", "history"),
        ("history += [1]", "history"),
        ("table['a'] = 2", "table"),
        ("tally['a'] += 1", "tally"),
        ("log.add(1)", "log"),
        ("log.last = y", "log"),
        ("log.small[0] = 1", "log"),
        ("Log.level = 1", "Log"),
        ("box.n += 1", "box"),
        ("note(1)", "history"),
        ("tick()", "ticks"),
    ],
)
def test_changing_a_notebook_object_raises_and_is_undone(nb, line, name):
    nb.run(OBJECTS)
    before = nb.value("state()")
    message = str(nb.fails(f"%%tracefn\ny = x * 2\n{line}"))
    assert f"`{name}` in place at line 3 (`{line}`)" in message
    assert nb.value("state()") == before
    assert "y" not in nb


def test_a_large_numpy_array_cannot_be_changed_either(nb):
    nb.run("class Data: pass\ndata = Data(); data.rows = np.zeros(300_000)")
    assert "`data` in place" in str(nb.fails("%%tracefn\ndata.rows[5] += 1"))
    assert nb["data"].rows.flags.writeable
    assert not nb["data"].rows.any()


def test_an_iterator_is_refused_before_it_is_advanced(nb):
    nb.run("batches = iter([x, -x])")
    assert "`batches`, which is or holds an iterator" in str(
        nb.fails("%%tracefn\ny = next(batches)")
    )
    assert nb.value("next(batches)") == [0, 1, 2]


def test_handing_a_traced_value_to_numpy_names_the_line(nb):
    nb.run("def plot(values): return np.asarray(values)")
    assert "passes a traced value to NumPy" in str(nb.fails("%%tracefn\ny = x * 2\nplot(y)"))


@pytest.mark.parametrize("option", ["--xla", "--no-xla"])
def test_print_shows_real_values_on_every_run(nb, option):
    cell = f"%%tracefn {option}\ny = x.sum()\nprint('sum', y, f'{{y:.2f}}', sep='|')\nprint('end')"
    assert nb.run(cell).stdout == "sum|3.0|3.00\nend\n"
    nb.run("x = x + 1")
    assert nb.run(cell).stdout == "sum|6.0|6.00\nend\n"
    assert traces(nb, "y") == 1


@pytest.mark.parametrize(
    "line", ["print([str(v) for v in y])", "text = f'{y[0]}'; print(text); del text"]
)
def test_print_refuses_text_that_was_made_from_a_traced_value(nb, line):
    error = nb.fails(f"%%tracefn\ny = x * 3\n{line}")
    assert "Format it in the call itself" in str(error)


def test_ints_beyond_32_bits_stay_numpys(nb):
    nb.run("stamps = np.array([1_700_000_000_123, 1_700_000_000_456])")
    nb.run("%%tracefn\nfirst, y = stamps[0], x * (stamps[1] - stamps[0])")
    assert (nb["first"], nb["y"][1]) == (1_700_000_000_123, 333)
    assert "do not fit" in str(nb.fails("%%tracefn\nstamps = stamps + 1"))


def test_a_cell_that_seeds_its_own_generator_stays_warm(nb):
    for _ in range(4):
        shown = nb.run("%%tracefn\nrng = np.random.default_rng(0)\ny = x * rng.normal()")
    assert not shown.text
    assert nb["y"][1] == pytest.approx(nb.value("np.random.default_rng(0).normal()"))


def test_print_follows_run_time_branches_and_display_works_too(nb):
    cell = "%%tracefn --quiet\nif x.sum() > 0:\n    print('up')\nelse:\n    display(x.min())"
    assert nb.run(cell).stdout == "up\n"
    nb.run("x = -x")
    shown = nb.run(cell)
    assert (shown.stdout, shown.text) == ("", "Array(-2., dtype=float32)")


def test_a_failed_run_writes_nothing_back(nb):
    nb.run(HELPERS + "y = 1")
    assert isinstance(nb.fails("%%tracefn\ny = x\nw = w + 1\ntimes_w(x) / [][0]"), IndexError)
    assert (nb["y"], nb["w"].item()) == (1, 1)


def test_a_variable_is_updated_on_every_run(nb):
    nb.run("total = tracefn.Variable(0.0)")
    for _ in range(2):
        nb.run("%%tracefn\ntotal.assign_add(x.sum())\nsame = total")
    assert float(nb["total"].read_value()) == 6
    assert nb["same"] is nb["total"]


def test_sizes_come_back_as_numbers_from_a_general_trace(nb):
    for size in (3, 4, 5):
        nb.run(f"x = jnp.ones({size})")
        nb.run("%%tracefn --reduce-retracing\ny = x * 2\nn = x.shape[0]")
        assert (type(nb["n"]), nb["n"], nb["y"].shape) == (int, size, (size,))
    assert traces(nb, "y") == 2


def test_eager_mode_runs_the_cell_plainly(nb):
    nb.run(HELPERS + "history = []\n%tracefn eager on")
    nb.run("%%tracefn\nw = w + 1\ny = times_w(x)\nhistory.append(float(y.sum()))")
    assert (nb["history"], nb["w"].item()) == ([6], 2)


TRAINING = {
    "optax": (
        "import optax; tx = optax.adam(0.1); p = {'w': x}; s = tx.init(p); key = jax.random.key(0)",
        "key, sub = jax.random.split(key)\n"
        "g = jax.grad(lambda p: (p['w'] * jax.random.normal(sub, 3)).sum())(p)\n"
        "u, s = tx.update(g, s)\np = optax.apply_updates(p, u)",
        "p['w']",
    ),
    "equinox": (
        "import equinox as eqx; m = eqx.nn.MLP(3, 1, 4, 1, key=jax.random.key(0))",
        "g = eqx.filter_grad(lambda m: m(x).sum())(m)\nm = eqx.apply_updates(m, g)",
        "m(x)",
    ),
    "flax.nnx": (
        "from flax import nnx; m = nnx.BatchNorm(3, rngs=nnx.Rngs(0))",
        "y = m(jnp.stack([x, 3 * x]))",
        "m.mean[...]",
    ),
}


@pytest.mark.parametrize("library", TRAINING)
def test_a_training_cell_gives_the_plain_result_with_one_trace(nb, library):
    model_library(library)
    setup, step, result = TRAINING[library]

    def trained(magic):
        nb.run(setup)
        for _ in range(3):
            nb.run(magic + step)
        return nb.value(result)

    np.testing.assert_allclose(trained("%%tracefn --name step\n"), trained(""), rtol=1e-4)
    assert traces(nb, "step") == 1


def test_host_randomness_is_not_frozen_silently(nb):
    nb.run("rng = np.random.default_rng(0)")
    assert "⚠" in nb.run("%%tracefn\ny = x + rng.normal()").text


def test_checking_a_fix_leaves_the_notebook_as_it_was(nb):
    nb.run(HELPERS)
    for size in (2, 3, 4, 5):
        nb.run(f"x = jnp.ones({size})")
        nb.run("%%tracefn\nk = 2\nprint(x.sum())\ny = times_k(x)")
    nb.run("k = 9")
    shown = nb.run("%tracefn why k")
    assert (shown.stdout, nb["k"], nb["y"].tolist()) == ("", 9, [2] * 5)
    assert "4 calls" in shown.text


@pytest.mark.parametrize("line", ["%%tracefn", "%%tracefn f(x)"])
def test_a_star_import_gets_a_clear_message(nb, line):
    error = nb.fails(f"{line}\nfrom math import *\ny = x * pi")
    assert "`from math import *` in line 2 cannot be traced" in str(error)
