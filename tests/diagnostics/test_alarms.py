"""Plain `jax.jit` gets a card when it keeps compiling or goes stale, and none when it is healthy."""

import jax
import pytest

import tracefn
from support import model_library, ones

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# A cell, what its one card says, and its fix.
STORMS = [
    ("f = jax.jit(lambda batch: batch['x'].sum())\nfor n in range(1, 8): f({'x': np.ones(n)})", "batch['x']", "@tracefn.jit(pad=True)"),
    ("f = jax.jit(lambda x, k: x * k, static_argnums=1)\nfor k in range(7): f(x, k)", "5 → 6", "`k` out of static_argnums"),
    ("for k in range(7): jax.jit(lambda x: x * k)(x)", "made afresh", "once, outside the loop"),
    ("for k in range(7): jax.lax.scan(lambda c, v: (c + v, c), 0.0, x)", "(lax.scan) compiled 7", "once, outside the loop"),
    ("for k in range(7): jax.lax.while_loop(lambda c: c < 3, lambda c: c + 1, 0)", "(lax.while_loop)", "once, outside the loop"),
]  # fmt: skip


@pytest.mark.parametrize(("cell", "cause", "fix"), STORMS)
def test_a_storm_gets_one_card(nb, cell, cause, fix):
    text = nb.run(cell).text
    assert (text.count("⚠"), cause in text, fix in text) == (1, True, True), text
    assert nb.run("pass").text == ""


SET_UP = """
import types
gain, W, opts = 2.0, jnp.ones(3), types.SimpleNamespace(lr=1.0, other=0)
def helper(x): return x + 1
@{jit}
def amplify(x): return helper(x) * gain * W * opts.lr
_ = amplify(x)
"""


@pytest.mark.parametrize("jit", ["jax.jit", "nnx.jit", "eqx.filter_jit"])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("gain = 7.0", "gain = 2.0, which is now 7.0"),
        ("opts.lr = 0.5", "opts.lr = 1.0, which is now 0.5"),
        ("W = W * 2", "W = f32[3], which is now another f32[3]"),
        ("def helper(x): return x + 2", "the old helper"),
    ],
)
def test_an_edit_that_it_misses_gets_one_card(nb, jit, edit, words):
    model_library("flax.nnx")
    nb.run("import equinox as eqx\nfrom flax import nnx")
    assert nb.run(SET_UP.format(jit=jit)).text == ""
    assert nb.run(edit).text == ""
    assert nb.run("_ = amplify(x)").text.startswith(f"⚠ amplify ({jit}) still uses {words}")
    assert nb.run("_ = amplify(x)").text == ""


@pytest.mark.parametrize(
    "cell",
    [
        "opts.other = 1; gain = 4 / 2; W = jnp.ones(3)",
        SET_UP.format(jit="jax.jit").replace("2.0", "3.0"),
        "gain = 3.0; amplify.clear_cache()",
        "gain = 3.0; amplify.clear_cache(); _ = amplify(x)",
        "del W",
        "for n in range(1, 9): jnp.sin(jnp.ones(n))",
        "for k in range(9): amplify(x * k)",
        "%tracefn watch off\ngain = 3.0",
        "%config TraceFn.alarms = False\ngain = 3.0",
    ],
)
def test_healthy_code_shows_none(nb, cell):
    nb.run(SET_UP.format(jit="jax.jit"))
    assert "⚠" not in nb.run(cell).text + nb.run("_ = 'W' in dir() and amplify(x)").text


def test_the_fix_on_the_card_works(nb):
    nb.run(SET_UP.format(jit="jax.jit"))
    nb.run(nb.run("gain = 7.0; _ = amplify(x)").text.partition("; or ")[2].strip())
    assert nb["amplify"](nb["x"]).tolist() == [7, 14, 21]


def test_no_array_is_kept_alive(nb):
    nb.run(
        "import gc, weakref\nW = jnp.ones(3); y = x + 1; old = [weakref.ref(W), weakref.ref(y)]\n"
        "f = jax.jit(lambda x: x * W.shape[0] if x.ndim else W); _ = f(y)"
    )
    nb.run("del W, y; gc.collect(); alive = [r() is not None for r in old]")
    assert nb["alive"] == [False, False]


def test_commands_take_its_name(nb):
    nb.run("@jax.jit\ndef total(rows): return rows.sum()\n_ = total(x), total(x[:2])")
    assert "f32[3] → f32[2]" in nb.run("%tracefn why total").text
    assert "2. (rows: «f32[2]»)" in nb.run("%tracefn signatures total").text
    assert "within 2 compiles" in nb.run("%tracefn expect total compiles=2").text
    assert "made 2 traces" in str(nb.fails("%tracefn expect total traces=1"))


@pytest.mark.quick
def test_in_a_real_kernel(kernel):
    kernel.run(SET_UP.format(jit="jax.jit"))
    assert "still uses gain = 2.0, which is now 7.0" in kernel.run("gain = 7.0; amplify(x)").text


def test_a_watch_in_a_script_warns_and_reports_what_is_stale():
    gain = 1.0
    f = jax.jit(lambda x: x * gain)
    with (
        pytest.warns(tracefn.RetracingWarning, match="compiled 5 times") as said,
        tracefn.watch() as seen,
    ):
        for size in range(1, 9):
            f(ones(size))
    gain = 2.0
    assert len(said) == 1
    assert "still uses gain = 1.0, which is now 2.0" in seen.report()


@pytest.mark.parametrize("limit", ["traces", "compiles"])
def test_a_budget_counts_it_only_when_asked(limit):
    f = jax.jit(lambda x: x + 1)
    with tracefn.budget(**{limit: 0}):
        f(ones(1))
    with tracefn.budget(**{limit: 1}, jit=True):
        f(ones(2)), f(ones(2)), jax.numpy.sin(ones(77))
        with pytest.raises(tracefn.BudgetError, match=r"\(jax.jit\) exceeds the budget of 1"):
            f(ones(3))


@pytest.mark.parametrize(
    "cell",
    [
        "%%tracefn --jit --static n\ndef f(x, n, k): return x[:n] * k",
        "%%tracefn f(x, n, k) --static n\nx[:n] * k",
        "%%tracefn\n@jax.jit(static_argnums=1)\ndef f(x, n, k): return x[:n] * k",
        "%%tracefn\nfrom functools import partial\n@partial(jax.jit, static_argnames='n')\ndef f(x, n, k): return x[:n] * k",
    ],
)  # fmt: skip
def test_the_cell_magic_has_jits_meaning_when_asked(nb, cell):
    nb.run(cell)
    assert [nb["f"](nb["x"], 2, k).tolist() for k in (1, 2, 3)] == [[0, 1], [0, 2], [0, 3]]
    assert nb["f"].tracing_count == 1


def test_a_run_cell_under_jit_passes_its_numbers(nb):
    for k in (1.0, 2.0, 3.0):
        nb.run(f"k, n = {k}, 2")
        nb.run("%%tracefn --jit --static n\ny = x[:n] * k")
    assert nb["y"].tolist() == [0, 3]
    nb.run("%tracefn expect y traces=1")


@pytest.mark.parametrize(
    "owner",
    [
        "class T:\n def __init__(s): s.big, s.f = jnp.ones(9), jax.jit(s.step)\n def step(s, x): return x * s.big.size\nt = T(); big, f = t.big, t.f",
        "t = {'rows': [np.ones(9)]}; big = t['rows'][0]; f = jax.jit(lambda x: x * len(list(t.values())[0]))",
        "import types; t = types.SimpleNamespace(w=jnp.ones(9)); big = t.w; f = jax.jit(lambda x: x * len(vars(t)))",
        "t = big = np.ones(9); f = jax.jit(lambda x: x * t.sum())",
    ],
)  # fmt: skip
def test_deleting_an_object_frees_what_it_holds(nb, owner):
    nb.run(f"import gc, weakref\n{owner}\n_ = f(x); left = weakref.ref(big); del big")
    nb.run("del t" + ", f" * ("class" in owner))
    nb.run("gc.collect(); is_alive = left() is not None")
    assert not nb["is_alive"]


def test_what_is_too_large_to_follow_is_named_and_the_rest_is_followed(nb):
    nb.run("rows = [{'a': 1.0} for _ in range(50_000)]; gain = 2.0")
    nb.run("f = jax.jit(lambda x: x * gain * sum(row['a'] for row in rows)); _ = f(x)")
    assert "`rows` is too large to follow" in nb.run("%tracefn why f").text
    assert "still uses gain = 2.0" in nb.run("gain = 3.0; _ = f(x)").text


def test_a_few_records_of_many_are_followed(nb):
    nb.run("rows = [{'a': 1.0} for _ in range(50_000)]")
    nb.run("f = jax.jit(lambda x: x * sum(row['a'] for row in rows[:3])); _ = f(x)")
    assert nb.run("rows[3]['a'] = 5.0; _ = f(x)").text == ""
    assert "rows[2]['a'] = 1.0, which is now 5.0" in nb.run("rows[2]['a'] = 5.0; _ = f(x)").text


def test_a_use_through_a_helper_and_an_object_counts(nb):
    nb.run(SET_UP.format(jit="jax.jit"))
    nb.run("class Model:\n def predict(self, x): return twice(x)\nmodel = Model()")
    nb.run("def twice(x): return amplify(amplify(x))")
    assert nb.run("gain = 7.0").text == ""
    assert "still uses gain" in nb.run("_ = model.predict(x)").text
