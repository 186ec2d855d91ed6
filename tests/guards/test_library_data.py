"""Data behind a library's methods, and data that is read indirectly, is guarded."""

import warnings

import numpy as np
import pytest

import tracefn
from guards.worlds import Twins, world
from support import f32, last_causes, model_library, storms_expected

pytestmark = storms_expected

CONFIG = "from ml_collections import ConfigDict\nc = ConfigDict(dict(a=2.0, opt=dict(lr=2.0)))"
FRAME = "import pandas as pd\ndf = pd.DataFrame({'a': [1.0, 2.0], 'b': [3, 4]})"
OMEGA = (
    "from omegaconf import OmegaConf\nc = OmegaConf.create({'a': 2.0, 'b': '${a}', 'l': [1, 2]})"
)
PYDANTIC = (
    "import pydantic\nclass C(pydantic.BaseModel):\n a: float = 2.0\n _p: float = 1.0\nc = C()"
)
EXTRA = "import pydantic\nclass C(pydantic.BaseModel, extra='allow'): pass\nc = C(new=2.0)"
SLIDER = "import ipywidgets\ngain = ipywidgets.FloatSlider(2.0)"
ATTRS = "import attrs\n@attrs.define\nclass C:\n a: float = 2.0\nc = C()"

# The set-up, a number that the body multiplies by, and an edit.
LIBRARIES = [
    (CONFIG, "c.get('a')", "c.a = 5.0"),
    (CONFIG, "c.get('new', 1.0)", "c.new = 5.0"),
    (CONFIG, "(lambda lr: lr)(**c.opt)", "c.opt.lr = 5.0"),
    (CONFIG + "\nc.b = c.get_ref('a') * 2", "c.to_dict()['b']", "c.a = 5.0"),
    (FRAME, "df['a'].values", "df['a'] = df['a'] * 2"),
    (FRAME, "df.a.sum()", "df.loc[0, 'a'] = 7.0"),
    (FRAME, "len(df)", "df.loc[2] = [1.0, 1]"),
    (FRAME, "df.iloc[0].sum()", "df['c'] = 9.0"),
    (FRAME, "len(df.columns[0])", "df.columns = ['long', 'b']"),
    (FRAME + "\ns = df['a'].copy()", "s.mean()", "s[1] = 9.0"),
    (OMEGA, "c.b", "c.a = 5.0"),
    (OMEGA, "sum(c.l)", "c.l.append(5)"),
    (OMEGA, "OmegaConf.to_container(c)['a']", "c.a = 5.0"),
    (PYDANTIC, "c.model_dump()['a']", "c.a = 5.0"),
    (PYDANTIC, "c._p", "c._p = 5.0"),
    (EXTRA, "c.model_dump()['new']", "c.new = 5.0"),
    (EXTRA, "(lambda c: getattr(c, 'later', 1.0))(c)", "c.later = 5.0"),
    (SLIDER, "gain.value", "gain.value = 5.0"),
    (SLIDER, "(lambda sliders: sliders[0].value)([gain])", "gain.value = 5.0"),
    (FRAME + "\ns = df['a'].copy()", "s.add(1).values", "s.iloc[0] = 9.0"),
    (
        "import codecs, io; text = io.BytesIO(b'2'); w = codecs.getwriter('ascii')(text)",
        "len((lambda w: w.getvalue())(w))",
        "w.write('22')",
    ),
    (ATTRS, "attrs.asdict(c)['a']", "c.a = 5.0"),
    (ATTRS, "(lambda c: attrs.astuple(c)[0])(c)", "c.a = 5.0"),
    ("m = np.ma.array([1.0, 2.0], mask=[0, 0])", "m.sum()", "m[0] = np.ma.masked"),
    ("import scipy.sparse\nm = scipy.sparse.eye_array(2).tocsr()", "m.sum()", "m.data[0] = 5"),
    ("import scipy.stats\nd = scipy.stats.norm(loc=1.0)", "d.mean()", "d.kwds['loc'] = 5.0"),
]
INDIRECT_READS = [
    ("d = {'a': 2.0}; get = d.get", "get('a')", "d['a'] = 5.0"),
    ("d = [2.0]; get = d.__getitem__", "get(0)", "d[0] = 5.0"),
    ("d = {'a': 2.0}; view = d.values()", "sum(view)", "d['b'] = 5.0"),
    ("d = {'a': 2.0}; view = types.MappingProxyType(d)", "view['a']", "d['a'] = 5.0"),
    ("d = {'a': 2.0}; chain = collections.ChainMap({}, d)", "chain['a']", "d['a'] = 5.0"),
    ("d = {'a': 1.0, 'bb': 1.0}", "len(next(iter(d)))", "d['a'] = d.pop('a')"),
    ("d = {'a': 2.0}", "len(next(iter(d)))", "d['bb'] = d.pop('a')"),
    ("d = collections.OrderedDict(a=2.0, b=3.0)", "next(iter(d.values()))", "d.move_to_end('a')"),
    ("k = 2.0; d = collections.defaultdict(lambda: k)", "d.default_factory()", "k = 5.0"),
    ("a, b = [1.0], [2.0, 3.0]; both = [a, b]", "sum(map(max, both))", "a.insert(0, b.pop())"),
    ("a = [1.0, 2.0]", "a[-1]", "a.append(5.0)"),
    ("a = array.array('d', [2.0])", "a[0]", "a[0] = 5"),
    ("a = bytearray(b'a')", "a[0]", "a[0] = 5"),
    ("a = np.ones(2); view = memoryview(a)", "view[0]", "a[0] = 5"),
    ("a = np.ones(2); total = a.sum", "total()", "a[0] = 5"),
    ("c = Box(a=2.0); ref = weakref.ref(c)", "ref().a", "c.a = 5.0"),
    ("c = Box(a=2.0); proxy = weakref.proxy(c)", "proxy.a", "c.a = 5.0"),
    ("c = Box(a=2.0); get = operator.attrgetter('a')", "get(c)", "c.a = 5.0"),
    ("c = Box(a=2.0)", "float('{c.a}'.format(c=c))", "c.a = 5.0"),
    ("c = argparse.Namespace(a=2.0)", "(lambda a: a)(**vars(c))", "c.a = 5.0"),
    ("v = contextvars.ContextVar('v', default=2.0)", "v.get()", "v.set(5.0)"),
    ("c = threading.local(); c.a = 2.0", "(lambda c: c.a)(c)", "c.a = 5.0"),
    ("k = 2\nclass M(type):\n a = property(lambda cls: k)\nclass C(metaclass=M): pass", "C.a", "k = 5"),
    ("class M(type):\n a = 2\nclass C(metaclass=M): pass", "C.a", "M.a = 5"),
    ("class D:\n k = 2\n def __get__(s, o, t): return s.k\nd = D()\nclass C: a = d\nc = C()", "c.a", "d.k = 5"),
    ("class C:\n def __getattr__(s, n): return t[n]\nc = C(); t = {'a': 2}", "c.a", "t['a'] = 5"),
    ("class C:\n def __getattribute__(s, n): return t.get(n) or object.__getattribute__(s, n)\nc = C(); t = {'a': 2}", "c.a", "t['a'] = 5"),
    ("k = 2; m = types.ModuleType('m'); m.__getattr__ = lambda name: k", "m.a", "k = 5"),
    ("class E(enum.Enum):\n A = [2.0]", "E.A.value[0]", "E.A.value[0] = 5.0"),
    ("c = Box(a=2.0); members = frozenset([c])", "sum(m.a for m in members)", "c.a = 5.0"),
    ("@functools.lru_cache\ndef settings(): return {'a': 2.0}", "settings()['a']", "settings()['a'] = 5.0"),
    ("@functools.cache\ndef settings(): return Box(a=2.0)", "settings().a", "settings().a = 5.0"),
    ("k = 2\n@functools.cache\ndef h(): return k", "h()", "k = 5; h.cache_clear()"),
    ("k = 2\n@functools.singledispatch\ndef f(v): return k", "f(1)", "k = 5"),
    ("c = {'k': 2.0}; g = jax.vmap(functools.partial(lambda x, c: x * c['k'], c=c))", "g(x)", "c['k'] = 5.0"),
    ("w = np.ones(2); g = jax.grad(functools.partial(lambda x, w: (x * w).sum(), w=w))", "g(x)", "w[0] = 5"),
    ("import optax\nmask = [False]; tx = optax.masked(optax.scale(2.0), mask)", "tx.update([x], tx.init([x]))[0][0]", "mask[0] = True"),
    ("table = {'a': 2.0, 'b': 3.0}; key = 'a'", "table[key]", "key = 'b'"),
    ("table = {'a': 2.0, 'b': 3.0}; key = 'a'", "table.get(key, 1)", "del table['a']"),
    ("c = Box(table={'a': 2.0}); key = 'a'", "(lambda c: c.table[key])(c)", "c.table['a'] = 5.0"),
    ("t = {'a': 2.0, 'b': 3.0}; key = 'a'\ndef last():\n global key\n key = 'b'; v = (lambda: t[key])(); key = 'a'\n return v", "last()", "t['b'] = 5.0"),
    ("c = types.SimpleNamespace(a='a')", "len(str(c))", "c.a = 'abc'"),
    ("c = argparse.Namespace(a=1)", "('b' in c)", "c.b = 2"),
    ("class A: f = lambda s: 2\nclass B: f = lambda s: 5\nclass C(A): pass\nc = C()", "c.f()", "C.__bases__ = (B,)"),
    ("rows = np.ones(2, [('a', 'f4')]); row = rows[0]", "row['a']", "rows['a'] = 5"),
    ("import pickle; c = types.SimpleNamespace(a='a')", "len(pickle.dumps(c))", "c.a = 'abc'"),
    ("big = np.zeros(1 << 20, 'f')", "big.sum()", "big[12345] = 5"),
    ("big = np.zeros((1 << 10, 1 << 10), 'f').T", "big.sum()", "big[12, 345] = 5"),
    ("big = np.zeros(1 << 20, 'f')", "big[7:9]", "big[8] = 5"),
    ("a = np.zeros(1 << 20, 'f'); big = a[:]; big.flags.writeable = False", "big.sum()", "a[12345] = 5"),
    ("rows = [{'a': 1.0} for _ in range(99)]", "sum(r['a'] for r in rows[:3])", "rows[2]['a'] = 5.0"),
    ("rows = [1.0, 2.0]", "sum(rows[-2:])", "rows.append(5.0)"),
    ("rows = [Box(a=1.0) for _ in range(99)]", "sum(r.a for r in rows)", "rows[70].a = 5.0"),
    ("import copy, json; c = Box(a='a'); holder = Box(c=c)", "len((lambda v: json.dumps(v, default=lambda o: copy.copy(o).__dict__))(holder))", "c.a = 'abc'"),
    ("def f(w={'a': 2.0}): return w['a']", "f()", "f.__defaults__[0]['a'] = 5.0"),
]  # fmt: skip


@pytest.mark.parametrize(("set_up", "factor", "edit"), LIBRARIES + INDIRECT_READS)
def test_an_edit_is_seen_and_nothing_else_costs_a_trace(set_up, factor, edit):
    twins, x = Twins(f"{set_up}\ndef body(x): return x * {factor}"), f32([1, 2])
    before = twins.call(x)
    twins.traced["body"](x)  # Plain use fills a library's caches.
    twins.call(x)
    settled = twins.function.tracing_count
    twins.call(x)
    assert twins.function.tracing_count == settled <= 2
    twins.edit(edit)
    assert not np.array_equal(twins.call(x), before)
    twins.call(x), twins.call(x)
    assert twins.function.tracing_count - settled in (1, 2)


@pytest.mark.parametrize("decorator", ["functools.cache", "functools.lru_cache(2)"])
@pytest.mark.parametrize("value", ["k", "np.full(2, k)"])
def test_a_cache_that_is_cleared_gives_new_results(decorator, value):
    twins = Twins(f"k = 2\n@{decorator}\ndef h(n): return {value}\ndef body(x): return x * h(0)")
    for edit in (
        "",
        "k = 3",
        "h.cache_clear()",
        "k = 4",
        "h.cache_clear(); h(0); h(1)",
    ):
        twins.edit(edit)
        for _ in range(2):
            twins.call(f32([1, 2]))
    traces = twins.function.tracing_count
    twins.edit("h(1), h(2), h(3), h(0)")
    twins.call(f32([1, 2]))
    assert twins.function.tracing_count == traces + ("(2)" in decorator)


@pytest.mark.parametrize("other", ["np.int64(2**40)", "datetime.date(2020, 1, 1)"])
def test_a_tree_of_arrays_may_be_replaced_with_an_equal_value_beside_them(other):
    twins = Twins("import datetime\ndef body(x): return x * tree['w'] + len(tree)")
    for number in range(4):
        twins.edit(f"tree = dict(w=jnp.full(2, {number}.0), other={other})")
        twins.call(f32([1, 2]))
    assert twins.function.compile_count == 1


def test_objects_in_a_frozenset_argument_are_guarded():
    class Part:
        weight = 1

    parts = frozenset([Part()])
    f = tracefn.function(lambda x, parts: x * sum(part.weight for part in parts))
    assert f(f32(1), parts) == f(f32(1), parts) == 1
    next(iter(parts)).weight = 3
    assert f(f32(1), parts) == 3


@pytest.mark.parametrize(
    "text", ["str(pathlib.Path.cwd())", "os.path.abspath('a')", "os.path.expandvars('$PLACE')"]
)
def test_the_folder_and_environment_behind_a_path_are_guarded(text, monkeypatch, tmp_path):
    twins = Twins(f"import os, pathlib\ndef body(x): return x * len({text})")
    for name in ("near", "further"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("PLACE", name)
        for index in range(2):
            twins.call(f32(1))
            (tmp_path / name / str(index)).touch()
    assert twins.function.tracing_count == 2


def test_numpys_now_is_a_clock():
    f = tracefn.function(lambda x: x * (np.datetime64("now") > np.datetime64("2020")))
    with pytest.warns(tracefn.RetracingWarning, match="reads the clock"):
        f(f32(1))
    fixed = tracefn.function(lambda x: x * (np.datetime64("2021") > np.datetime64("2020")))
    assert fixed(f32(1)) == fixed(f32(1)) == fixed.tracing_count == 1


def test_a_stateful_body_writes_to_text_in_memory_on_every_call():
    twins = Twins("import io; log, d = io.StringIO(), {}\ndef body(x): d['v'] = x; log.write('a')")
    with pytest.warns(tracefn.RetracingWarning, match="writes to `log`"):
        for _ in range(4):
            twins.function(f32(1))
    assert twins.traced["log"].getvalue() == "aaaa"


def test_a_librarys_setting_that_is_imported_in_the_body_is_guarded(monkeypatch):
    monkeypatch.setattr("sys.argv", ["a"])
    twins = Twins("def body(x):\n from sys import argv\n return x * len(argv)")
    twins.call(f32(1))
    monkeypatch.setattr("sys.argv", ["a", "b"])
    assert twins.call(f32(1)) == 2


@pytest.mark.slow
def test_a_keras_models_weights_are_inputs(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with warnings.catch_warnings(action="ignore"):
        keras = model_library("keras")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3), keras.layers.Dense(1)])
    f, x = tracefn.function(lambda x: model(x)), f32([[1, 2]])
    for _ in range(5):
        np.testing.assert_allclose(f(x), model(x), rtol=1e-5)
        model.set_weights([weight + 1 for weight in model.get_weights()])
    assert f.tracing_count == 2


ORDINARY = {
    "flax": """
from flax import linen as nn
class Net(nn.Module):
    @nn.compact
    def __call__(self, x): return nn.LayerNorm()(nn.Dense(2)(x))
net = Net(); params = net.init(jax.random.key(0), jnp.ones(2))
def body(x): return net.apply(params, x)""",
    "flax.nnx": """
from flax import nnx
net = nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.relu)
def body(x): return net(x)""",
    "equinox": """
import equinox as eqx
net = eqx.nn.MLP(2, 2, 4, 2, key=jax.random.key(0))
loss = eqx.filter_jit(eqx.filter_grad(lambda net, x: jax.vmap(net)(x[None]).sum()))
def body(x): return loss(net, x).layers[0].bias""",
    "optax": """
import optax
schedule = optax.warmup_cosine_decay_schedule(0.1, 1.0, 5, 10)
tx = optax.chain(optax.clip(1.0), optax.inject_hyperparams(optax.adamw)(schedule))
state = tx.init(jnp.ones(2))
def body(x): return tx.update(x, state, x)[0]""",
    "numpyro": """
import numpyro, numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, autoguide
def model(y): numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 1)), 1), obs=y)
svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
state = svi.init(jax.random.key(0), jnp.ones(2))
def body(x): return svi.update(state, x)[1]""",
    "diffrax": """
import diffrax
term, solver = diffrax.ODETerm(lambda t, y, args: -y), diffrax.Tsit5()
controller = diffrax.PIDController(rtol=1e-3, atol=1e-3)
def body(x): return diffrax.diffeqsolve(term, solver, 0, 1, 0.1, x, stepsize_controller=controller).ys""",
}


@pytest.mark.slow
@pytest.mark.parametrize("library", ORDINARY)
def test_ordinary_model_code_raises_no_alarm_and_traces_once(library):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model_library(library)
        body, x = world(ORDINARY[library])["body"], f32([1, 2])
        f = tracefn.function(body)
        for _ in range(2):
            np.testing.assert_allclose(f(x), body(x), rtol=1e-4, atol=1e-6)
    assert [w.message for w in said if issubclass(w.category, UserWarning | RuntimeWarning)] == []
    assert f.tracing_count == 1


def test_a_compiled_function_may_be_handed_a_value():
    twins = Twins(
        "from numpy.random import default_rng\ndef body(x, seed): return x * default_rng(seed).random()"
    )
    assert twins.call(f32(1), 0) != twins.call(f32(1), 1)


def test_a_result_that_a_full_cache_has_dropped_is_worked_out_again():
    twins = Twins(
        "load = itertools.count(1).__next__\n@functools.lru_cache(1)\ndef h(n): return load()\n"
        "def body(x): return x * h(0)",
        assume_constant=["load"],
    )
    for edit in ("h(0)", "", "h(1)", ""):
        twins.edit(edit)
        twins.call(f32(1))


def test_a_dict_is_guarded_whatever_its_keys_are_called():
    twins = Twins(
        "cfg = {}; exec('k = 2', cfg)\n"
        "def get(c, k): return c[k]\ndef body(x): return x * get(cfg, 'k')"
    )
    for edit in ("", "cfg['k'] = 5"):
        twins.edit(edit)
        twins.call(f32(1))


RECORDS = [
    ("[{'a': 1.0, 'b': [2.0]} for _ in range(99)]", "r['a'] + r['b'][0]", "rows[70]['b'][0] = 5.0"),
    ("[(1.0, [2.0]) for _ in range(99)]", "r[0] + sum(r[1])", "rows[70][1].append(5.0)"),
    ("[{'a': 1.0, 'b': 2.0} for _ in range(99)]", "[*r.values()][0]", "rows[70]['a'] = rows[70].pop('a')"),
    ("[{'w': jnp.ones(())} for _ in range(99)]", "r['w']", "rows[70]['w'] = jnp.zeros(())"),
    ("[Box(w=np.ones(())) for _ in range(99)]", "x * r.w", "rows[70].w[()] = 5"),
    ("[Box(a={1}) for _ in range(99)]", "len(r.a)", "rows[70].a.add(2)"),
    ("[[1.0] for _ in range(99)]", "1 + (r is rows[0])", "rows[70] = rows[0]"),
    ("[Box() for _ in range(99)]; Box.k = 1\nclass Other: k = 5", "r.k", "rows[70].__class__ = Other"),
]  # fmt: skip


@pytest.mark.parametrize(("rows", "term", "edit"), RECORDS)
def test_an_edit_to_one_of_many_records_is_seen_and_names_their_container(rows, term, edit):
    twins = Twins(f"rows = {rows}\ndef body(x): return x * sum({term} for r in rows)")
    before = twins.call(f32(1))
    twins.edit(edit)
    assert twins.call(f32(1)) != before
    assert twins.function.tracing_count == 2
    assert last_causes(twins.function)[0][1].startswith("rows")


def test_a_frame_that_the_body_and_the_user_both_edit_is_never_stale():
    twins = Twins(f"{FRAME}\ndef body(x):\n df.loc[0, 'a'] += 3\n return x * df.a.values[0]")
    for edit in ("pass", "df.loc[0, 'a'] = 8.0", "df.loc[0, 'a'] = 3.0", "pass", "pass"):
        twins.call(f32(1))
        twins.edit(edit)


@pytest.mark.parametrize("set_up", [CONFIG, OMEGA, EXTRA, "c = collections.UserDict()"])
def test_assigning_what_a_librarys_object_has_already_is_repeated_after_an_edit(set_up):
    place = "c['a']" if "UserDict" in set_up else "c.a"
    twins = Twins(f"{set_up}\ndef body(x):\n {place} = 2.0\n return x")
    for edit in ("pass", "pass", "pass", f"{place} = 6.0", "pass"):
        twins.edit(edit)
        twins.call(f32(1))
        twins.agree_on(place)


def test_a_librarys_numpy_array_is_not_replaced_by_a_tracer():
    tracefn.config.max_shared_executables = 8
    twins = Twins(f"{FRAME}\ndef body(x): return x * df.a.values[0]")
    for edit in ("df.loc[0, 'a'] = 4.0", "df = df * 2", "pass"):
        twins.call(f32([1]))
        twins.edit(edit)
    assert (twins.function.tracing_count, twins.function.compile_count) == (3, 2)
