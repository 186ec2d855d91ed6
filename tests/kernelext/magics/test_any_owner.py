"""The commands and the account, on code that was not written for tracefn."""

import re

import pytest

import tracefn
from support import model_library

WRAPPERS = {
    "jax.jit": "",
    "nnx.jit": "from flax import nnx",
    "eqx.filter_jit": "import equinox as eqx",
}


@pytest.fixture(params=WRAPPERS)
def jitted(request, nb):
    """A notebook in which `f` has compiled for three sizes."""
    if "jax" not in request.param:
        model_library("flax.nnx" if "nnx" in request.param else "equinox")
    nb.run(f"import jax, numpy as np\n{WRAPPERS[request.param]}\nruns = []")
    nb.run(f"@{request.param}\ndef f(v):\n    runs.append(1)\n    return jnp.tanh(v).sum()")
    nb.run("for n in (2, 3, 4): f(np.ones(n, 'f4'))")
    return nb


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("why f", "f32[3] → f32[4]"),
        ("signatures f", "3 signatures"),
        ("profile f", "tanh"),
        ("ir f", "tanh"),
        ("ir f --stage=hlo", "tanh"),
        ("inspect f", "3 signatures"),
        ("expect f compiles=3", "within 3 compiles"),
        ("report", "3 traces, 3 XLA compiles"),
    ],
)
def test_asking_answers_and_runs_or_compiles_nothing(jitted, command, expected):
    with tracefn.budget(compiles=0):
        assert expected in jitted.run(f"%tracefn {command}").text
    assert len(jitted["runs"]) == 3


def test_fix_rebinds_the_name_and_saves_compiles(jitted):
    assert "pad=True" in jitted.run("%tracefn fix f").text
    jitted.run("f(np.ones(5, 'f4')), f(np.ones(7, 'f4'))")
    with tracefn.budget(compiles=0):
        total = jitted.value("f(np.ones(6, 'f4'))")
    assert total == pytest.approx(6 * 0.7615942)


def test_fix_keeps_the_functions_own_options(nb):
    nb.run("import jax, numpy as np\ndef g(v, word): return v.sum() * len(word)")
    nb.run("g = jax.jit(g, static_argnums=1)\nfor n in (2, 3, 4): g(np.ones(n), 'ab')")
    assert 'static_argnames=("word",)' in nb.run("%tracefn fix g").text
    assert nb.value("g(np.ones(5), 'abc')") == 15


def test_a_budget_with_no_name_covers_the_notebook(nb):
    nb.run("import jax, numpy as np\nfor n in (2, 3, 4): jax.lax.cumlogsumexp(np.ones(n + 70))")
    made = nb.session.since_load.total.compiles
    assert made >= 3
    nb.run(f"%tracefn expect compiles={made}")
    error = nb.fails(f"%tracefn expect compiles={made - 1}")
    assert isinstance(error, tracefn.BudgetError)
    assert "cumlogsumexp" in str(error)


def test_a_slow_cell_ends_with_at_most_five_lines_and_a_quick_one_with_none(nb):
    nb.run("import jax, time, numpy as np\n%config TraceFn.slow_seconds = 1")
    nb.run("@jax.jit\ndef slow(v, seconds=1.2):\n    time.sleep(seconds)\n    return v + 1")
    cell = "".join(f"jax.lax.cummin(np.ones({n}))\n" for n in range(81, 88)) + "slow(x)"
    lines = nb.run(cell).text.splitlines()
    assert re.match(r"⏱ .* of this cell's .* went to .*tracing", lines[0])
    assert re.search(r"slow \(jax.jit\) +line 8 +1 compile", "".join(lines))
    assert len(lines) <= 5
    assert not nb.run(f"time.sleep(1.2)\n{cell}").text
    nb.run("%config TraceFn.slow_seconds = None")
    assert not nb.run("slow(np.ones(9))").text


def test_a_fix_that_would_change_answers_is_not_applied(nb):
    nb.run("%%tracefn age(v, now)\nv * (now - 1_700_000_000.0)")
    nb.run("for t in range(4): age(x, 1_700_000_000.0 + t)")
    assert "would give other answers in 32 bits" in nb.run("%tracefn fix age").text
    assert nb.value("age(x, 1_700_000_005.0)") == nb.value("x * 5")


def test_an_array_in_a_static_field_is_named(nb):
    model_library("equinox")
    nb.run(
        "import equinox as eqx, jax, numpy as np, warnings\n"
        "class Model(eqx.Module):\n    mask: np.ndarray = eqx.field(static=True)\n"
        "f = jax.jit(lambda model: model.mask.sum())\n"
        "with warnings.catch_warnings(action='ignore'):\n"
        "    first, second = Model(np.ones(3)), Model(np.ones(3))\n"
        "f(first)"
    )
    assert "`second.mask` is an array in a static field" in nb.attempt("f(second)").text
