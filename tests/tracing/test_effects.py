"""A stateful body's changes all happen on every call, once, or none of them does."""

import contextlib
import functools
import gc
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from guards.worlds import Twins, world
from support import f32, model_library, ones, storms_expected
from tracefn import RetracingWarning, function

MEAN = """
class Mean:
    def __init__(self): self.total, self.count = {total}, 0
    def add(self, x):
        {add}
        self.count += x.size
m = Mean()
"""


@pytest.mark.parametrize(
    ("total", "add"),
    [
        ("jnp.zeros(())", "self.total += x.sum()"),
        ("tracefn.Variable(0.0)", "self.total.assign_add(x.sum())"),
    ],
)
def test_a_counter_keeps_step_with_an_array_and_is_named_with_its_fix(total, add):
    names = world(MEAN.format(total=total, add=add))
    mean, add = names["m"], function(names["m"].add)
    with pytest.warns(RetracingWarning, match=r"changes `self.count`.*line 11.*JAX array") as said:
        for _ in range(10):
            add(ones(3))
    assert (mean.total / mean.count, mean.count, len(said)) == (1, 30, 1)
    assert (add.tracing_count, add.compile_count) == (10, 1)
    mean.count = jnp.asarray(mean.count)
    for _ in range(5):
        add(ones(3))
    assert (mean.count, add.tracing_count) == (45, 11)


def test_a_body_that_stores_no_array_has_its_effects_once_for_each_trace():
    names = world(
        "v = tracefn.Variable(0.0); log = []\ndef body(x): log.append(1); v.assign_add(x)"
    )
    f = function(names["body"])
    f(f32(1)), f(f32(1))
    assert (names["log"], names["v"].numpy()) == ([1], 2)


@pytest.mark.parametrize(
    "statement",
    [
        "s.w = s.w + x",
        "setattr(s, 'w', s.w + x)",
        "for k in d: d[k] = d[k] + x",
        "s.w += float(s.w)",
    ],
)
@storms_expected
def test_each_call_repeats_the_plain_changes_once(statement, capsys):
    names = world(
        "s = Box(w=jnp.ones(())); d = {'a': s.w}; log = []\n"
        f"def body(x):\n log.append('step'); print('ran')\n {statement}"
    )
    f = function(names["body"])
    for calls in range(1, 5):
        f(f32(1))
        assert names["log"] == ["step"] * calls
    assert capsys.readouterr().out.count("ran") == f.tracing_count
    assert "float" in statement or (f.tracing_count <= 2 and f.compile_count == 1)


@storms_expected
@pytest.mark.parametrize(
    ("statement", "edit", "shown"),
    [
        ("d['h'] = H0", "d['h'] = H0 + 1", "d['h']"),
        ("rows[0] = H0", "rows[0] = H0 + 1", "rows"),
        ("buffer[:] = 0", "buffer[0] = 1", "buffer"),
        ("s.w = x; s.n = 0", "s.n = 5", "s.n"),
        ("s.w = x; setattr(s, 'n', 0)", "s.n = 5", "s.n"),
        ("s.w = x; d.update(n=0)", "d['n'] = 5", "d['n']"),
        ("s.w = x; d['other'] = 1; d.update(h=H0)", "d['h'] = H0 + 1", "d['h']"),
        ("s.w = x; d.update(n=0); d['other'] = 1", "d['n'] = 5", "d['n']"),
        ("s.w = x; log.clear()", "log.append(1)", "len(log)"),
        ("s.w = x; tags.add(1)", "tags.clear()", "len(tags)"),
    ],
)
def test_a_write_of_what_is_there_already_is_repeated(statement, edit, shown):
    twins = Twins(
        "H0 = jnp.zeros(2); d = {'h': H0, 'n': 0}; rows = [H0]; buffer = np.zeros(2)\n"
        f"s = Box(n=0); log = []; tags = {{1}}\ndef body(x):\n {statement}\n return x"
    )
    for _ in range(3):
        twins.call(f32(1))
        twins.agree_on(shown)
        twins.edit(edit)


def test_a_dict_that_is_stored_twice_and_returned_is_one_dict_and_stays_warm():
    names = world("s = Box()\ndef body(x):\n s.a = s.b = {'loss': x}\n return s.a")
    f = function(names["body"])
    results = [f(f32(n)) for n in range(3)]
    assert results[2] is names["s"].a is names["s"].b
    assert ([result["loss"] for result in results], f.tracing_count) == ([0, 1, 2], 2)


@storms_expected
def test_a_write_shows_through_an_alias_that_was_made_later():
    twins = Twins(
        "best, cur = {'w': jnp.ones(())}, {'w': jnp.zeros(())}\n"
        "def body(x):\n cur['w'] = cur['w'] + x\n return best['w'] + (best is cur)"
    )
    for edit in ("", "best = {'w': cur['w'] * 5}", "", "best = cur", ""):
        twins.edit(edit)
        twins.call(f32(1))


def test_a_new_object_is_stored_itself_and_named():
    names = world(
        "s = Box(); all = []\ndef body(x):\n s.h = Box(v=(x, [x * 2]), f=lambda: x)\n s.h.me = s.h"
    )
    f = function(names["body"])
    with pytest.warns(RetracingWarning, match=r"stores a new Box in `s.h`.*dataclass"):
        made = [(f(f32(n)), names["s"].h)[1] for n in (1, 2, 3)]
    assert [(box.v[1][0], box.f(), box.me is box) for box in made] == [
        (2 * n, n, True) for n in (1, 2, 3)
    ]
    assert f.compile_count == 1


@pytest.mark.parametrize(
    ("value", "problem"),
    [("iter([x])", "hidden in a list_iterator"), ("f'{x}'", "as text")],
)
def test_what_no_call_could_store_is_refused(value, problem):
    names = world(f"s = Box(h=None, w=None)\ndef body(x): s.w, s.h = x, {value}")
    with pytest.raises(ValueError, match=rf"`s.h`,? {problem}"):
        function(names["body"])(f32(1))
    assert vars(names["s"]) == {"h": None, "w": None}


@storms_expected
def test_numpy_state_is_numpys():
    twins = Twins(
        "s = Box(visits=np.zeros(3), mask=np.ones(2, 'f'))\n"
        "def body(x):\n s.visits = s.visits + 0.1; y = x * s.mask; s.mask += 1\n return y + s.mask"
    )
    for _ in range(3):
        twins.call(ones(2))
    assert twins.traced["s"].visits.tobytes() == twins.plain["s"].visits.tobytes()
    assert (twins.function.tracing_count, twins.function.compile_count) == (3, 1)


def test_an_edited_array_that_jax_holds_is_refused():
    names = world("a = np.ones(2, 'f')\ndef body(x):\n y = jnp.dot(x, a); a[0] += 1\n return y")
    with pytest.raises(ValueError, match=r"edits `a` in place.*`a.copy\(\)`"):
        function(names["body"])(ones(2))
    assert names["a"][0] == 1


@pytest.mark.parametrize("wide", [np.array([2**40]), np.array([1700000000.5]), np.float64(0.1)])
def test_a_wide_array_that_is_carried_along_is_the_same_object(wide, xla):
    names = world(
        "s = {'w': jnp.ones(())}\ndef body(p):\n"
        " global s\n s = {**s, 'w': s['w'] + 1, 'p': p}\n return p, s['t']"
    )
    names["s"]["t"], f = wide, function(names["body"])
    for _ in range(3):
        assert all(x is wide for x in (*f(wide), names["s"]["t"], names["s"]["p"]))
    with tracefn.run_eagerly():
        assert f(wide)[0] is wide
    assert isinstance(tracefn.jit(lambda p: p)(np.ones(1)), jax.Array)


def test_a_run_cell_carries_wide_data_along(nb):
    nb.run("data = {'ids': np.array([3_000_000_000]), 'x': np.ones(2)}; ids = data['ids']")
    nb.run("%%tracefn\ndata = {**data, 'y': data['x'] * 2}")
    assert nb["data"]["ids"] is nb["ids"]


def test_a_stored_size_is_each_calls_own():
    names = world("s = Box()\ndef body(x):\n s.sizes = x.shape\n return x.sum()")
    f = function(names["body"], pad=True)
    for size in (3, 5, 7, 6):
        f(ones(size))
        assert names["s"].sizes == (size,)
    assert f.tracing_count == 2


def test_a_number_that_a_branch_changes_stays_pythons_and_stays_warm(xla):
    twins = Twins(
        "s = Box(n=0, t=0.0)\ndef body(x):\n if x > 0:\n  s.n += 500_000_000; s.t += 0.1\n return x"
    )
    for value in (1, -1, 1, 1, 1):
        twins.call(f32(value))
        assert repr(vars(twins.traced["s"])) == repr(vars(twins.plain["s"]))
    with pytest.raises(tracefn.CheckError, match="does not fit"):
        twins.function(f32(1))
    assert (twins.function.tracing_count, twins.traced["s"].t) == (2, twins.plain["s"].t)


def test_state_that_advances_beside_new_variables_advances_once():
    names = world(
        "s = Box(v=None, n=0)\ndef body(x):\n if s.v is None: s.v = tracefn.Variable(x)\n"
        " s.n += 1; s.last = s.v.assign_add(x)"
    )
    function(names["body"])(f32(2))
    assert (names["s"].n, names["s"].last) == (1, 4)


# What `jax.jit` runs.


@pytest.mark.filterwarnings("ignore::tracefn.FrozenValueWarning")
def test_jit_does_not_leave_the_old_value_where_it_stashes_under_a_gradient():
    names = world("s = Box(h=None)\ndef loss(w):\n s.h = w * 2\n return (s.h**2).sum()")
    loss = names["loss"]
    for f in (tracefn.jit(jax.grad(loss)), jax.grad(tracefn.jit(loss))):
        names["s"].h = f32(7)
        assert [f(f32(1)), f(f32(2))] == [8, 16]
        assert isinstance(names["s"].h, jax.core.Tracer)


@pytest.mark.filterwarnings("ignore::tracefn.FrozenValueWarning")
@pytest.mark.parametrize("module", ["np", "jnp"])
@pytest.mark.parametrize(
    "use",
    [
        "tracefn.jit(body)",
        "jax.grad(tracefn.jit(body))",
        "tracefn.jit(lambda x: jax.lax.map(body, x[None])[0])",
    ],
)
def test_jit_runs_a_table_that_is_filled_lazily(module, use):
    names = world(
        f"table = {{}}\ndef body(x):\n if 3 not in table: table[3] = {module}.arange(3.0)\n"
        " return (x * table[3]).sum()"
    )
    f = eval(use, names)
    assert [f(f32(1)) for _ in range(3)] == [3, 3, 3]
    assert not any(isinstance(x, jax.core.Tracer) for x in names["table"].values())


@pytest.mark.parametrize("wrap", [function, tracefn.jit])
def test_a_captured_nnx_module_is_updated(wrap):
    nnx, optax = model_library("flax.nnx"), model_library("optax")

    def make():
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)

        def step(x):
            loss, gradients = nnx.value_and_grad(lambda m: (m(x) ** 2).sum())(model)
            optimizer.update(model, gradients)
            return loss

        return step

    ours, plain = wrap(make()), make()
    losses = [(ours(ones(4, 2)), plain(ones(4, 2))) for _ in range(6)]
    np.testing.assert_allclose(*zip(*losses, strict=True), rtol=1e-4)
    assert ours.tracing_count <= 3  # It settles after two, or three on the Flax of Colab.


# Calls that fail.


@storms_expected
@pytest.mark.parametrize("is_warm", [False, True])
def test_an_interrupt_anywhere_leaves_all_changes_or_none(is_warm):
    names = world("def body(x):\n s.a, s.b = s.a + x, s.b + x; log.append(x); arm()")

    def interrupt(frame, event, _):
        is_ours = event == "call" and "/tracefn/" in frame.f_code.co_filename
        if is_ours and not frame.f_code.co_flags & 0x20 and next(countdown) == 0:
            raise KeyboardInterrupt

    interrupted = 0
    for moment in range(60) if is_warm else (*range(0, 400, 9), *range(400, 4000, 150)):
        s = names["s"] = names["Box"](a=f32(0), b=f32(0))
        names["log"], countdown, f = (
            [],
            iter(range(moment, -(10**9), -1)),
            tracefn.jit(lambda x: names["body"](x)),
        )
        names["arm"] = int if is_warm else functools.partial(sys.setprofile, interrupt)
        try:
            if is_warm:
                f(f32(1)), f(f32(1)), f(f32(1)), sys.setprofile(interrupt)
            f(f32(1))
        except KeyboardInterrupt:
            interrupted += 1
        finally:
            sys.setprofile(None)
        assert float(s.a) == float(s.b) == len(names["log"]), moment
    assert interrupted > 3
    if sys.version_info >= (3, 12):
        gc.collect()
        assert "tracefn" not in map(sys.monitoring.get_tool, range(6))


def test_running_out_of_memory_changes_nothing():
    if jax.default_backend() != "cpu":
        pytest.skip("An accelerator's compiler refuses the program.")
    names = world(
        "v = tracefn.Variable(jnp.ones(3)); s = Box(w=jnp.ones(3), n=0)\n"
        "def body(key):\n s.n += 1\n"
        " s.w = v.assign_add(jnp.sort(jax.random.uniform(key, (1 << 24, 1 << 24)), axis=0)[5, :3])"
    )
    with pytest.raises(jax.errors.JaxRuntimeError):
        function(names["body"])(jax.random.key(0))
    assert (names["v"].numpy().sum(), names["s"].w.sum(), names["s"].n) == (3, 3, 0)


@storms_expected
@pytest.mark.parametrize("ending", ["return x", "s.w += x", "s.w += float(s.w)", "s.w += x; 1 / 0"])
def test_another_threads_writes_stand(ending):
    names = world(
        "queue, options, s = [], {}, Box(w=jnp.ones(()), seen=0)\n"
        "go, done, sent = threading.Semaphore(0), threading.Semaphore(0), itertools.count()\n"
        "def loader():\n while go.acquire(timeout=20) and not stop:\n"
        "  queue.append(np.ones(1)); s.seen += 1; next(sent); done.release()\n"
        "def body(x):\n options.setdefault('k', 2.0); go.release(); done.acquire(timeout=20)\n"
        f" x = x * options['k'] * len(queue)\n {ending}\nstop = False"
    )
    (thread := threading.Thread(target=names["loader"])).start()
    with contextlib.suppress(ZeroDivisionError):
        function(names["body"])(f32(1))
    names["stop"] = True
    names["go"].release(), thread.join()
    assert len(names["queue"]) == names["s"].seen == next(names["sent"]) > 0


def test_state_in_a_real_kernel(kernel):
    kernel.run("class Mean:\n  total, count = jnp.zeros(()), 0\nm = Mean()")
    kernel.run("%%tracefn\ndef add(x):\n    m.total += x.sum()\n    m.count += x.size")
    assert "`add` changes `m.count`" in kernel.run("for _ in range(4): add(x)").text
    assert "1.0 12" in kernel.run("print(m.total / m.count, m.count)").text


def test_replacing_a_list_that_contains_itself_leaves_the_interpreter_whole():
    names = world(
        "ring = []; ring.append(ring); s = Box(h=ring)\ndef body(x):\n s.h = 0\n return x"
    )

    def room(depth=0):
        try:
            return next(map(room, [depth + 1]))
        except RecursionError:
            return depth

    before = room()
    assert (function(names["body"])(f32(1)), names["s"].h) == (1, 0)
    assert room() >= before


@pytest.mark.parametrize("wrap", [function, tracefn.jit])
def test_an_argument_that_the_body_uses_up_may_be_replaced_in_the_result(wrap):
    eqx = model_library("equinox")
    index, state = eqx.nn.make_with_state(eqx.nn.StateIndex)(jnp.zeros(()))

    def add(state, x):
        return state.set(index, state.get(index) + x)

    f = wrap(add)
    for n in range(4):
        state = f(state, f32(n))
    assert (state.get(index), f.tracing_count) == (6, 1)
    with pytest.raises(ValueError, match="changes its argument `state` in place"):
        function(lambda state: add(state, 1).get(index))(state)


@pytest.mark.parametrize("shared", ["f(d, d)", "f(G, e)"])
def test_a_changed_container_with_a_second_name_raises_also_on_a_cached_call(shared):
    names = world(
        "G, d, e = ({'v': jnp.ones(())} for _ in range(3))\n"
        "@tracefn.function\n"
        "def f(a, b):\n a['v'] = a['v'] + 1\n return a, b['v'] + G['v']"
    )
    assert [eval("f(d, e)[1]", names) for _ in range(3)] == [2] * 3
    with pytest.raises(ValueError, match=r"changes `a`.*Use one name"):
        eval(shared, names)
    assert (names["d"]["v"], names["G"]["v"]) == (4, 1)
