"""A Function is never stale, and never retraces for what it does not read."""

import dataclasses
import gc
import sys
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracefn
from support import assert_close, f32, i32, last_causes, ones, storms_expected
from tracefn import function

pytestmark = storms_expected

PRELUDE = """
import dataclasses, functools, os, types, typing
import jax, jax.numpy as jnp, numpy as np, tracefn
class Box:
    def __init__(self, **attributes): self.__dict__.update(attributes)
"""


def module(source):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE + source, namespace)
    return namespace


# The set-up, the body's expression, the edit, and the path that is to be named.
EDITS = [
    ("lr = 2.0", "x * lr", "lr = 5.0", "lr"),
    ("lr = 2", "x * lr", "lr = 2.5", "lr"),
    ("def h(): pass", "x * getattr(h, 'k', 2)", "h.k = 3", "h.k"),
    ("e = ValueError(2)", "x * int(str(e))", "e.args = (33,)", "e.args"),
    (
        "@dataclasses.dataclass\nclass C: s: int\nc = C(1); items = [C(1)]",
        "x * items.count(c)",
        "c.s = 5",
        "c.s",
    ),
    ("z = 0.0", "x / z", "z = -0.0", "z"),
    ("w = jnp.ones(2)", "x * w", "w = 3 * w", "w"),
    ("w = np.ones(2)", "x * w", "w[1] = 5", "w"),
    ("w = np.ones(4); v = w[:2]", "x * v", "w[1] = 5", "v"),
    ("cfg = Box(lr=2.0)", "x * cfg.lr", "cfg.lr = 5.0", "cfg.lr"),
    ("cfg = Box(lr=2.0)", "x * cfg.lr", "cfg = Box(lr=5.0)", "cfg.lr"),
    ("cfg = Box(a=Box(b={'k': [2.0]}))", "x * cfg.a.b['k'][0]", "cfg.a.b['k'][0] = 5.0", "cfg.a.b['k'][0]"),
    ("cfg = types.SimpleNamespace(lr=2.0)", "x * (lambda c: c.lr)(cfg)", "cfg.lr = 5.0", "cfg.lr"),
    ("cfg = Box(lr=2.0); name = 'lr'", "x * getattr(cfg, name)", "cfg.lr = 5.0", "cfg.lr"),
    ("cfg = Box()", "x * getattr(cfg, 'lr', 1.0)", "cfg.lr = 5.0", "cfg.lr"),
    ("cfg = Box(a=1.0)", "x * sum(vars(cfg).values())", "cfg.a = 5.0", "cfg.a"),
    ("cfg = Box(a=1.0)", "x * cfg.__dict__['a']", "cfg.a = 5.0", "cfg.__dict__['a']"),
    ("opts = {'k': 2.0}", "x * opts['k']", "opts['k'] = 5.0", "opts['k']"),
    ("opts = {}", "x * opts.get('k', 1.0)", "opts['k'] = 5.0", "opts['k']"),
    ("opts = dict.fromkeys(range(99), 1.0)", "x * sum(opts.values())", "opts[7] = 5.0", "opts[7]"),
    ("sizes = [1.0, 2.0]", "x * sum(sizes)", "sizes.append(5.0)", "sizes"),
    ("tags = {'a'}", "x * len(tags)", "tags.add('b')", "len(tags)"),
    ("ls = [Box(s=2.0)]", "x * sum(l.s for l in ls)", "ls[0].s = 5.0", "ls[0].s"),
    ("def helper(x): return x * 2", "helper(x)", "def helper(x): return x * 5", "helper"),
    ("def helper(x): return x * 2", "helper(x)", "helper.__code__ = (lambda x: x * 5).__code__", "helper"),
    ("def helper(x, k=2): return x * k", "helper(x)", "helper.__defaults__ = (5,)", "helper.__defaults__"),
    ("k = 2\ndef a(x): return b(x)\ndef b(x): return x * k", "a(x)", "k = 5", "k"),
    ("k = 2\nhelper = functools.partial(lambda a, x: x * a * k, 1)", "helper(x)", "k = 5", "k"),
    ("k = 2\nops = {'f': lambda x: x * k}", "[op(x) for op in ops.values()][0]", "k = 5", "k"),
    ("k = 2\nhelper = jax.vmap(jax.checkpoint(lambda x: x * k))", "helper(x)", "k = 5", "k"),
    ("k = 2\nhelper = jax.custom_jvp(lambda x: x * k); helper.defjvp(lambda p, t: (p[0], t[0]))", "helper(x)", "k = 5", "k"),
    ("k = 2\nhelper = tracefn.function(lambda x: x * k)", "helper(x)", "k = 5", "k"),
    ("def make(k):\n def put(v):\n  nonlocal k; k = v\n return (lambda x: x * k), put\nhelper, put = make(2)", "helper(x)", "put(5)", "k"),
    ("class M:\n s = 2\n def __call__(self, x): return x * self.s\nm = M()", "m(x)", "M.s = 5", "m.s"),
    ("class M:\n s = 2\n def __call__(self, x): return x * self.s\nm = M()", "m(x)", "m.s = 5", "m.s"),
    ("class M:\n def f(self, x): return x\nm = M()", "m.f(x)", "M.f = lambda self, x: 5 * x", "m.f"),
    ("class M:\n def f(self, x): return x\nm = M()", "m.f(x)", "m.f = lambda x: 5 * x", "m.f"),
    ("k = 2\nclass A:\n def f(self): return k\nclass B(A):\n def f(self): return super().f()\nm = B()", "x * m.f()", "k = 5", "k"),
    ("class M:\n __slots__ = ('_s',)\n s = property(lambda self: self._s)\nm = M(); m._s = 2", "x * m.s", "m._s = 5", "m._s"),
    ("k = 2\nclass M:\n def __init__(self): self.s = k", "x * M().s", "k = 5", "k"),
    ("@dataclasses.dataclass\nclass C:\n lr: int\na, b = C(1), C(1)", "x * (a == b)", "a.lr = 5", "a.lr"),
    ("def rate(): return k\nk = 2.0", "x * rate() + tracefn.capture_call_time_value(rate, tracefn.ArraySpec([]))", "k = 5.0", "k"),
    ("k = 2\nclass M:\n def __init__(self): self.s = k\nkinds = {'m': M}; name = 'm'", "x * kinds[name]().s", "k = 5", "k"),
    ("k = 2\nclass M:\n def __init__(self): self.s = k\n make = classmethod(lambda cls: cls())", "x * M.make().s", "k = 5", "k"),
    ("import enum\nk = 2\nclass E(enum.Enum):\n A = 1\n def f(self): return k\ne = E.A", "x * e.f()", "k = 5", "k"),
    ("k = 2\nweights = {(lambda x: x * k): 1.0}", "sum(f(x) * w for f, w in weights.items())", "k = 5", "k"),
    ("import collections\nc = collections.UserDict(a=2)", "x * c.get('a')", "c['a'] = 5", "c.data['a']"),
    ("def h(): pass\nh.k = 2", "x * (lambda f: f.k)(h)", "h.k = 5", "h.k"),
    ("cfg = Box()", "x * getattr(cfg, 'lr', 1.0)", "Box.lr = 5", "cfg.lr"),
    ("class M:\n s = 2\nm = M(); name = 's'", "x * getattr(m, name)", "M.s = 5", "m.s"),
    ("cfg = Box(lr=2.0); name = 'lr'", "x * (lambda c: getattr(c, name))(cfg)", "cfg.lr = 5.0", "cfg.lr"),
    ("class O:\n k = 2\n def update(self, x): return x * self.k\nm = Box(opt=O())", "(lambda m: m.opt.update(x))(m)", "m.opt.k = 5", "m.opt.k"),
    ("data = [1, 2]", "x * len(data)", "data.append(3)", "len(data)"),
    ("X = np.ones((2, 3))", "x * X.shape[0]", "X = np.ones((4, 3))", "X.shape[0]"),
    ("class Q(list):\n def update(self): return self.k\nq = Q(); q.k = 2", "x * q.update()", "q.k = 5", "q.k"),
    ("k = 2\nimport optax\ntx = optax.MultiSteps(optax.sgd(lambda step: k), 1); state = tx.init(jnp.ones(2))", "tx.update(x, state)[0]", "k = 5", "k"),
    ("k = 2\nclass N(typing.NamedTuple):\n a: int\n def f(self): return self.a * k\ntree = jax.tree.structure(N(1))", "tree.unflatten([x]).f()", "k = 5", "k"),
    ("h = jax.custom_vjp(lambda x: x); h.defvjp(lambda x: (x, 0), lambda _, g: (g,))", "jax.grad(lambda x: h(x).sum())(x)", "h.defvjp(h.fwd, lambda _, g: (5 * g,))", "h"),
    ("class C:\n lr = 2", "x * C.lr", "C.lr = 5", "C.lr"),
    ("k = 2\nclass N(typing.NamedTuple):\n a: int\n def f(self): return k\nn = N(1)", "x * n.f()", "k = 5", "k"),
    ("lib = types.ModuleType('lib'); lib.k = 2", "x * lib.k", "lib.k = 5", "lib.k"),
    ("", "x * abs(-2)", "abs = lambda v: v", "abs"),
    ("k = 2\nf = np.frompyfunc(lambda v: v * k, 1, 1)", "x * f(1.0)", "k = 5", "k"),
    ("pick = max", "x * pick(2, 3)", "pick = min", "pick"),
    ("cfg = Box(cast=int)", "x * cfg.cast(2.5)", "cfg.cast = float", "cfg.cast"),
    ("import operator\nget = operator.attrgetter('a'); c = Box(a=2, b=3)", "x * get(c)", "get = operator.attrgetter('b')", "get"),
    ("op = np.ndarray.sum; a = np.arange(4.0)", "x * op(a)", "op = np.ndarray.max", "op"),
    ("Mode = typing.Literal[1, 2]", "x * len(typing.get_args(Mode))", "Mode = typing.Literal[1, 2, 3]", "Mode"),
    ("spec = tracefn.ArraySpec([3])", "x * spec.shape[0]", "spec = tracefn.ArraySpec([4])", "spec"),
    ("class M:\n spec = tracefn.ArraySpec([3])\nm = M()", "x * (lambda m: m.spec.shape[0])(m)", "M.spec = tracefn.ArraySpec([4])", "m.spec"),
    ("from collections import deque\nq = deque([1], 3)", "x * q.maxlen", "q = deque([1], 4)", "q.maxlen"),
    ("from datetime import *\nt = datetime(2020, 1, 1, 5, tzinfo=UTC)", "x * t.timetuple()[3]", "t = t.astimezone(timezone(timedelta(hours=2)))", "t"),
    ("@dataclasses.dataclass(order=True)\nclass C:\n rank: int\n w: int\na, b = C(1, 2), C(2, 3)", "x * max(a, b).w", "a.rank = 5", "a.rank"),
    ("names = np.array(['a' * 30], 'T')", "x * names[0].count('a')", "names[0] = 'b' * 30", "names"),
    ("os.environ['TRACEFN_TEST'] = '2'", "x * int(os.environ['TRACEFN_TEST'])", "os.environ['TRACEFN_TEST'] = '5'", "os.environ['TRACEFN_TEST']"),
]  # fmt: skip


@pytest.mark.parametrize(("set_up", "expression", "edit", "path"), EDITS)
def test_an_edit_retraces_and_is_named(set_up, expression, edit, path, monkeypatch):
    monkeypatch.setenv("TRACEFN_TEST", "")
    namespace = module(f"{set_up}\ndef body(x): return {expression}")
    f, x = function(namespace["body"]), f32([1, 2])
    before = f(x)
    assert_close(f(x), before)
    assert f.tracing_count == 1
    exec(edit, namespace)
    after = f(x)
    assert not np.array_equal(after, before)
    if "checkpoint" in set_up or "MultiSteps" in set_up:
        jax.clear_caches()  # Otherwise JAX itself gives the old answer.
    assert_close(after, namespace["body"](x))
    assert f.tracing_count == 2
    assert ("guard", path) in [cause[:2] for cause in last_causes(f)]


@pytest.mark.parametrize(
    ("set_up", "expression", "edit"),
    [
        ("lr = 2.5; other = 1", "x * lr", "other = 2"),
        ("lr = 2.5", "x * lr", "lr = 5 / 2"),
        ("nan = float('nan')", "x * nan", "nan = float('nan')"),
        ("name = 'a b'; dims = (1, 2)", "x * len(name) * sum(dims)", "name = ' '.join('ab'); dims = tuple([1, 2])"),
        ("sizes = [1, 2]", "x * sum(sizes)", "sizes = [1, 2]"),
        ("w = np.ones(2)", "x * w", "w = np.ones(2)"),
        ("cfg = Box(lr=2.0, epochs=1)", "x * cfg.lr", "cfg.epochs = 2"),
        ("cfg = Box(lr=2.0)", "x * cfg.lr", "cfg = Box(lr=2.0)"),
        ("cfg = Box(lr=2.0, epochs=1)\ndef rate(c): return c.lr", "x * rate(cfg)", "cfg.epochs = 2; cfg.new = 1"),
        ("@dataclasses.dataclass\nclass C:\n lr: float\n n: int\ncfg = C(2.0, 1)\ndef rate(c): return c.lr", "x * rate(cfg)", "cfg = C(2.0, 1)"),
        ("@dataclasses.dataclass\nclass C:\n lr: float\n n: int\ncfg = C(2.0, 1)\ndef rate(c): return c.lr", "x * rate(cfg)", "cfg.n = 2"),
        ("opts = {'k': 2.0, 'other': 1}", "x * opts['k']", "opts['other'] = 2; opts['new'] = 1"),
        ("opts = {'k': 2.0, 'step': 1}", "x * opts.get('k', 0)", "opts['step'] = 2"),
        ("t = Box(lr=2.0, step=0)\ndef rate(t, a, b): return t.lr * (a == b)", "rate(t, x, x)", "t.step = 1"),
        ("t = Box(act='relu', step=0)\ndef act(t): return getattr(jax.nn, t.act)", "act(t)(x)", "t.step = 1"),
        ("import abc\nclass T(abc.ABC):\n step = 0\n def fit(s): return s.step\n def __repr__(s): return str(s.step)\n def f(s, x): return x\nt = T()", "t.f(x)", "t.step = 1"),
        ("data = [1, 2]; X = np.ones(3)", "x * len(data) * X.shape[0] * len(X)", "data[0] = X[0] = 5"),
        ("s = {'n': 0}\ndef tick(x): s['n'] += 1", "jax.debug.callback(tick, x) or x", "s['n'] = 9"),
        ("log = []", "log.append(1) or x", "log.clear()"),
        ("log = []", "log.append(1) or x", "log = []"),
        ("cfg = Box(log=[])\ndef note(c): c.log.append(1)", "note(cfg) or x", "cfg.log.clear()"),
    ],
)  # fmt: skip
def test_what_changes_nothing_costs_no_trace(set_up, expression, edit):
    namespace = module(f"{set_up}\ndef body(x): return {expression}")
    f = function(namespace["body"])
    f(f32([1, 2])), f(f32([1, 2]))
    exec(edit, namespace)
    f(f32([1, 2])), f(f32([1, 2]))
    assert f.tracing_count == 1


@pytest.mark.parametrize("autograph", [True, False])
def test_names_both_values_and_the_line(autograph, xla):
    rate = 2.0

    @function(autograph=autograph)
    def f(x):
        return x * rate

    f(f32(1))
    rate = 5.0
    assert f(f32(1)) == 5
    assert last_causes(f) == [("guard", "rate", "2.0", "5.0")]
    assert "return x * rate" in f.explain()


def test_attributes_of_arguments_and_of_self_are_guarded():
    class Model:
        scale = 2.0

        @function
        def apply(self, x, cfg):
            return x * self.scale * cfg.lr

    class Settings:
        lr = 1.0

    model, cfg = Model(), Settings()
    model.scale, cfg.lr = 2.0, 1.0
    assert [model.apply(f32(1), cfg), model.apply(f32(1), cfg)] == [2, 2]
    model.scale, cfg.lr = 3.0, 5.0
    assert model.apply(f32(1), cfg) == 15
    assert sorted(last_causes(model.apply)) == [
        ("guard", "cfg.lr", "1.0", "5.0"),
        ("guard", "self.scale", "2.0", "3.0"),
    ]


def test_a_method_of_a_pytree_argument_is_searched():
    scale = 2.0

    @dataclasses.dataclass
    class Layer:
        w: jax.Array

        def apply(self, x):
            return self.w * x * scale

    f = function(lambda layer, x: layer.apply(x))
    assert f(Layer(f32(1)), f32(1)) == 2
    scale = 5.0
    assert f(Layer(f32(1)), f32(1)) == 5


@pytest.mark.parametrize(
    "expression",
    ["jitted(x)", "jax.lax.scan(step, x, length=1)[0]", "jax.lax.cond(x > 0, helper, helper, x)"],
)
def test_jaxs_own_caches_do_not_keep_a_helper_stale(expression):
    namespace = module(
        "k = 2.0\ndef helper(x): return x * k\njitted = jax.jit(helper)\n"
        f"def step(c, _): return helper(c), None\ndef body(x): return {expression}"
    )
    namespace["body"](f32(1))
    namespace["k"] = 3.0
    first = function(namespace["body"])
    assert first(f32(1)) == 3
    namespace["k"] = 5.0
    assert function(namespace["body"])(f32(1)) == first(f32(1)) == 5


def test_a_jitted_body_is_not_stale():
    namespace = module("k = 2.0\n@jax.jit\ndef body(x): return x * k")
    f = function(namespace["body"])
    assert f(f32(1)) == 2
    namespace["k"] = 5.0
    assert f(f32(1)) == 5


def test_a_body_that_is_its_own_scan_step_is_not_stale():
    namespace = module(
        "k = 2.0\ndef body(x, row=None):\n"
        " return jax.lax.scan(body, x, jnp.ones(1))[0] if row is None else (x * k, None)"
    )
    f = function(namespace["body"], autograph=False)
    assert f(f32(1)) == 2
    namespace["k"] = 5.0
    assert f(f32(1)) == 5


def test_a_module_imported_in_the_body_is_searched(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("rate = 2.0\n")
    monkeypatch.syspath_prepend(tmp_path)

    @function
    def f(x):
        from late_settings import rate

        return x * rate

    assert f(f32(1)) == 2
    sys.modules["late_settings"].rate = 5.0
    assert f(f32(1)) == 5
    del sys.modules["late_settings"]


def test_only_the_callers_of_a_redefined_function_retrace():
    namespace = module(
        "@tracefn.function\ndef inner(x): return x + 1\n"
        "@tracefn.function\ndef caller(x): return inner(x)\n"
        "@tracefn.function\ndef other(x): return x"
    )
    caller, other = namespace["caller"], namespace["other"]
    caller(f32(1)), other(f32(1))
    exec("@tracefn.function\ndef inner(x): return other(x) + 2", namespace)
    assert [caller(f32(1)), other(f32(1))] == [3, 1]
    assert (caller.tracing_count, other.tracing_count) == (2, 1)


def test_a_held_concrete_function_keeps_what_it_was_traced_with(xla):
    w, table = f32(2), np.ones(2, np.float32)
    f = function(lambda x: (x * w * table, w))
    concrete = f.get_concrete_function(f32(1))
    assert concrete.captured_inputs[0] is w
    w, table[:] = f32(5), 3
    assert_close(concrete(f32(1)), (f32([2, 2]), f32(2)))
    assert_close(f(f32(1)), (f32([15, 15]), f32(5)))
    assert_close(concrete(f32(1)), (f32([2, 2]), f32(2)))


def test_captures_are_inputs_not_constants():
    w = jnp.full(3, 123.25)
    concrete = function(lambda x: x * w + w).get_concrete_function(f32(1))
    assert len(concrete.captured_inputs) == 1
    assert "123.25" not in concrete.lower().as_text().replace("1.232500e+02", "123.25")


def test_a_held_general_function_does_not_mix_old_and_new_values():
    scale = 2.0
    f = function(
        lambda x: x.sum() * scale * float(len(x)), input_signature=[tracefn.ArraySpec([None])]
    )
    assert f(ones(1)) == 2
    concrete, scale = f.get_concrete_function(), 3.0
    with pytest.raises(TypeError, match=r"needs another trace.*`scale` has changed"):
        concrete(ones(2))
    assert (concrete(ones(1)), f(ones(1))) == (2, 3)


def test_what_the_body_changes_itself_is_not_guarded():
    namespace = module(
        "count = 0; log = []; seen = {'k': 2.0}; state = Box(n=0)\n"
        "def body(x):\n global count\n count += 1; state.n += 1\n log.append(len(log))\n"
        " return x * seen.get('k')"
    )
    f = function(namespace["body"])
    outer = function(lambda x: f(x))
    for _ in range(3):
        f(f32(1)), outer(f32(1)), f(i32(1))
    assert (f.tracing_count, outer.tracing_count, namespace["count"]) == (2, 1, 2)
    namespace["seen"]["k"] = 5.0
    assert f(f32(1)) == 5


def test_a_value_that_the_body_sets_up_on_first_use_is_guarded_afterwards():
    state = types.SimpleNamespace(scale=None)

    @function
    def f(x):
        if state.scale is None:
            state.scale = 2.0
        return x * state.scale

    assert [f(f32(1)), f(f32(1)), f.tracing_count] == [2, 2, 2]
    assert (f(f32(1)), f.tracing_count, f.compile_count <= 1) == (2, 2, True)
    state.scale = 5.0
    assert f(f32(1)) == 5


def test_what_the_body_builds_once_is_guarded_afterwards():
    class Model:
        def __init__(self):
            self.built, self.scale, self.layers, self.seen = False, 0.0, [], []

        @function
        def __call__(self, x):
            self.seen.append(x)
            if not self.built:
                self.built, self.scale = True, 2.0
                self.layers.append(np.ones(()))
            return x * self.scale * sum(self.layers)

    model = Model()
    assert [model(f32(1)), model(f32(1))] == [2, 2]
    model.scale = 3.0
    assert model(f32(1)) == 3
    model.layers[0] = np.full((), 5.0)
    assert (model(f32(1)), model.__call__.tracing_count) == (15, 5)


@storms_expected
def test_functions_that_set_one_flag_in_turn_compile_once_each():
    mode = types.SimpleNamespace(training=None)

    def body(x, training):
        mode.training = training
        return x * 2 if mode.training else x

    f = function(body)
    assert [f(f32(1), training) for training in (True, False) * 3] == [2, 1] * 3
    assert f.compile_count <= 2


def test_a_keyword_default_changed_in_place_is_seen():
    def body(x, *, scale=1.0):
        return x * scale

    f = function(body)
    f(f32(1)), f(f32(1))
    body.__kwdefaults__["scale"] = 2.0
    assert f(f32(1)) == 2


def test_a_rebound_capture_is_released_by_every_trace():
    w = f32(2)
    f, old = function(lambda x: x * w), weakref.ref(w)
    f(ones(1)), f(ones(2))
    w = f32(3)
    f(ones(1))
    gc.collect()
    assert old() is None
    assert (f(ones(2)).sum(), last_causes(f)[0][:2]) == (6, ("guard", "w"))


WORLD = """
rate = 1.0; table = np.ones(2, np.float32); w = jnp.ones(2); opts = {"k": 1}; layers = [Box(s=1.0)]
def helper(x): return x * rate
def step(c, _): return helper(c) + opts["k"], None
class Model:
    scale = 1.0
    def __call__(self, x): return sum(x * layer.s for layer in layers) * self.scale
model = Model()
def plain_inner(x): return model(x) + w
inner = tracefn.function(plain_inner)
def body(x, n): return jax.lax.scan(step, inner(x) * table, length=2)[0] * n
def oracle(x, n): return step(step(plain_inner(x) * table, None)[0], None)[0] * n
"""
WORLD_EDITS = [
    "rate = {v}", "table[0] = {v}", "table = np.full(2, {v}, np.float32)", "w = jnp.full(2, {v})",
    "opts['k'] = {v}", "opts = {{'k': {v}}}", "layers.append(Box(s={v}))", "layers[0].s = {v}",
    "layers = [Box(s={v})]", "model.scale = {v}", "Model.scale = {v}", "model = Model()",
    "def helper(x): return x * rate + {v}", "helper.__code__ = (lambda x: x - {v}).__code__",
    "Model.__call__ = lambda self, x: x * self.scale + {v}",
    "def plain_inner(x): return model(x) * w + {v}\ninner = tracefn.function(plain_inner)",
]  # fmt: skip
VALUES = st.sampled_from([1.0, 2.0, -0.5])
ACTIONS = st.tuples(
    st.sampled_from(WORLD_EDITS), VALUES, st.sampled_from([1.0, 2.0]), st.booleans()
)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.lists(ACTIONS, min_size=4, max_size=8))
def test_random_edits_always_give_the_plain_answer(actions):
    namespace = module(WORLD)
    f, x = function(namespace["body"]), f32([1, 2])
    for edit, value, n, call_inner_first in actions:
        exec(edit.format(v=value), namespace)
        if call_inner_first:
            assert_close(namespace["inner"](x), namespace["plain_inner"](x))
        for _ in range(2):
            assert_close(f(x, n), namespace["oracle"](x, n))


@pytest.mark.parametrize("key", ["items", "values", "len"])
def test_a_key_may_have_any_name(key):
    table = {key: 1.0}
    f = tracefn.function(lambda: len(table) * sum(table.values()))
    f()
    table[key] = 2.0
    assert f() == 2
