"""Each kind of slow cell gets its reason, and a remedy that runs as pasted."""

import json
import re
import sys

import numpy as np
import pytest

import tracefn
from support import model_library
from tracefn._record.record import record

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells a wait.")
hears_calls = pytest.mark.skipif(sys.version_info < (3, 12), reason="It hears no calls.")


@pytest.fixture(autouse=True)
def low_threshold(nb):
    nb.run("import time\n%config TraceFn.slow_seconds = 0.3")


def repeated(statement):
    """A cell that is slow on any machine, however fast."""
    return f"end = time.perf_counter() + 1.2\nwhile time.perf_counter() < end:\n    {statement}"


def latest_cell():
    return json.loads(tracefn.report(format="json"))["cells"][-1]


def main_reason():
    seconds = latest_cell()["stage_seconds"]
    return max(seconds, key=seconds.get)


@pytest.mark.parametrize(
    ("statement", "reason", "remedy"),
    [
        ("y = jnp.sin(x) * 2.0 + x", "op by op", "put `%%tracefn` at the top"),
        ("y = jax.grad(loss)(x)", "op by op", "put `%%tracefn` at the top"),
        ("y = jax.vmap(loss)(x)", "op by op", "put `%%tracefn` at the top"),
        ("y = [float(x[i]) for i in range(3)]", "reading elements", "x = np.asarray(x)"),
        ("y = jnp.array(numbers)", "converting lists", "jnp.asarray(np.asarray("),
        ("y = first(numbers)", "call overhead", "pass `np.asarray(items)`"),
    ],
)
def test_an_overhead_has_its_line_reason_and_remedy(nb, statement, reason, remedy):
    nb.run("def loss(v): return jnp.sum(jnp.sin(v) * v)\nnumbers = list(range(1000))")
    nb.run(f"first = jax.jit(lambda items: items[0])\n{statement}")
    account = nb.run(repeated(statement)).text
    assert main_reason() == reason
    assert remedy in account.splitlines()[-1]
    assert len(account.splitlines()) <= 5
    profile = nb.run("%tracefn profile").text
    assert re.search(f"{reason}.* 3 +{re.escape(statement)}", profile)


@pytest.mark.parametrize("statement", ["sum(range(1000))", "time.sleep(0.01)", "np.sort(data)"])
def test_useful_work_is_in_the_report_and_shows_nothing(nb, statement):
    nb.run("data = np.random.default_rng(0).random(10_000)")
    assert nb.run(repeated(statement)).text == ""
    assert main_reason() == "Python"


def test_a_dict_of_arrays_is_not_to_be_converted_as_a_whole(nb):
    nb.run("data = {'a': x}\nfloat(x[0])")
    assert "read the array with `np.asarray`" in nb.run(repeated("float(data['a'][0])")).text


def test_batches_that_are_taken_by_index_are_not_elements(nb):
    nb.run("arrays, rows = (x, x), jnp.array([0, 2])\nx[rows]")
    account = nb.run(repeated("batch = tuple(array[rows] for array in arrays)")).text
    assert main_reason() == "op by op"
    assert "np.asarray" not in account


def test_what_a_library_reads_for_its_progress_bar_is_not_blamed_on_the_cell(nb):
    model_library("numpyro")
    nb.run("""
import numpyro
from numpyro.infer import MCMC, NUTS
def model(): numpyro.sample("w", numpyro.distributions.Normal())
mcmc = MCMC(NUTS(model), num_warmup=20, num_samples=15_000, jit_model_args=True)
mcmc.run(jax.random.key(0))""")
    nb.run(repeated("mcmc.run(jax.random.key(0))"))
    profile = nb.run("%tracefn profile").text
    assert "mcmc.run" in profile
    assert "reading elements" not in profile
    assert "Fix" not in profile


@pytest.mark.quick
def test_a_sample_at_an_instruction_with_no_line_goes_to_its_loop(nb):
    nb.run("""
end = time.perf_counter() + 1.2
while time.perf_counter() < end:
    for i in range(100_000):
        if i >= 0:
            if i < 0:
                break""")
    assert main_reason() == "Python"
    assert re.search(r"Python.* \d +(for|if) i", nb.run("%tracefn profile").text)


def test_a_change_that_would_save_little_of_the_cell_is_not_offered(nb):
    nb.run("y = jnp.sin(x) * 2.0")
    account = nb.run(repeated("y = jnp.sin(x) * 2.0") + "\ntime.sleep(3)").text
    assert "op by op" in account
    assert "Fix" not in account + nb.run("%tracefn profile").text


def test_a_cells_rows_sum_to_its_time(nb):
    nb.run(repeated("y = jnp.cos(x) + len(sorted(range(999)))") + "\ntime.sleep(0.3)")
    cell = latest_cell()
    assert cell["seconds"] > 1.5
    assert sum(cell["stage_seconds"].values()) == pytest.approx(cell["seconds"], rel=0.02)
    on_lines = sum(sum(line["stage_seconds"].values()) for line in cell["lines"])
    assert on_lines > 0.95 * cell["seconds"]


def test_a_cell_that_fails_keeps_its_time(nb):
    nb.run("y = jnp.sin(x) * 2.0")
    assert "%%tracefn" in nb.attempt(repeated("y = jnp.sin(x) * 2.0") + "\n1 / 0").text


def test_what_timeit_repeats_gets_no_account(nb):
    nb.run("jnp.sin(x) * 2.0")
    assert nb.run("%timeit -n 20000 -r 2 jnp.sin(x) * 2.0").text == ""


@on_linux
def test_a_wait_names_the_function_that_an_earlier_cell_started(nb):
    nb.run("""
mix = jnp.ones((300, 300)) / 300
@jax.jit
def forecast(field, hours): return jax.lax.fori_loop(0, hours, lambda _, f: f @ mix, field)
forecast(mix, 1).block_until_ready()
import timeit
quickest = min(timeit.repeat(lambda: forecast(mix, 200).block_until_ready(), number=1))
hours = int(200 * 4 / quickest)""")
    nb.run("result = forecast(mix, hours)")
    assert re.search("forecast.*an earlier cell's", nb.run("image = np.asarray(result)").text)


@on_linux
def test_a_large_copy_is_told_to_donate(nb):
    nb.run("remember = jax.jit(lambda store, at: store.at[at].set(1.0))")
    nb.run("store = remember(jnp.zeros((100_000, 64)), 0)")
    account = nb.run(repeated("store = remember(store, 1).block_until_ready()")).text
    assert 'donate_argnames="store"' in account


def test_the_work_around_an_nnx_call_is_mended_by_the_offered_fix(nb):
    model_library("flax.nnx")
    nb.run("""
from flax import nnx
model = nnx.Sequential(*(nnx.Linear(3, 3, rngs=nnx.Rngs(n)) for n in range(30)))
@nnx.jit
def apply(model, v): return model.layers[0](v)
before = apply(model, x)""")
    account = nb.run(repeated("apply(model, x)")).text
    assert main_reason() == "call overhead"
    assert "Applied" in nb.run(re.search(r"Fix: (%tracefn fix .*)", account)[1]).text
    np.testing.assert_allclose(nb.value("apply(model, x)"), nb["before"], rtol=1e-5)


@hears_calls
def test_a_function_that_scipy_calls_is_offered_a_jit(nb):
    nb.run("""
from scipy.optimize import minimize
def misfit(p):
    y = jnp.asarray(p)
    for _ in range(150): y = y - 0.001 * jnp.sin(y)
    return jnp.sum((y - 1.0) ** 2)
misfit(np.zeros(2))""")
    cell = "best = minimize(misfit, np.zeros(2), method='Nelder-Mead', options={'xatol': 1e-3}).x"
    account = nb.run(f"{cell}\n" * 4).text
    plain = nb["best"]
    assert "Applied" in nb.run(re.search(r"Fix: (%tracefn fix misfit.*)", account)[1]).text
    with tracefn.budget(compiles=1):
        nb.run(cell)
    np.testing.assert_allclose(nb["best"], plain, atol=1e-2)


def test_the_report_opens_with_cells_reasons_and_changes(nb):
    nb.run("y = jnp.sin(x) * 2.0")
    nb.run(repeated("y = jnp.sin(x) * 2.0"))
    name = f"In[{latest_cell()['cell']}]"
    report = nb.run("%tracefn report")
    opening = "\n".join(report.text.splitlines()[:7])
    assert re.search(re.escape(name) + r" [\d.]+ s: .*op by op", opening)
    assert f"put `%%tracefn` at the top of {name}" in opening
    assert 'title="op by op' in report.html


def test_a_profile_shows_source_as_text(nb):
    nb.run(repeated("y = '<b>bold</b>' * 100"))
    html = nb.run("%tracefn profile").html
    assert ("&lt;b&gt;bold" in html, "<b>bold" in html) == (True, False)


def test_a_profile_with_no_slow_cell_says_what_to_write(nb):
    record.start_over()
    assert "%tracefn profile f" in str(nb.fails("%tracefn profile"))


def test_a_gradient_that_a_comprehension_repeats_is_told_to_be_jitted_whole(nb):
    nb.run("""
def f(v):
    return v**2 + v * 2 + v / 3 + v**3 - v * v * v + (v + 1) * (v + 2) * (v + 3)
def slopes(df, end):
    print("start")
    return [df(1.0) for _ in iter(lambda: time.perf_counter() < end, False)]
jax.grad(f)(1.0)""")
    account = nb.run("found = slopes(jax.grad(f), time.perf_counter() + 1.2)").text
    assert "make `jax.jit(jax.grad(f))` once" in account


@hears_calls
def test_a_loop_beneath_grad_is_offered_the_fix_that_rolls_it(nb):
    nb.run("def total(v):\n for _ in range(3000): v = v + 1e-4 * jnp.sin(v)\n return v.sum()")
    account = nb.run("before = jax.grad(total)(x)").text
    said = nb.run(re.search(r"Fix: (%tracefn fix total.*)", account)[1]).text
    assert "roll_loops=True" in said
    np.testing.assert_allclose(nb.value("jax.grad(total)(x)"), nb["before"], rtol=1e-3)


def test_a_growing_array_is_told_of_its_sizes_and_not_of_a_run_cell(nb):
    loop = "for _ in range(25):\n y = jnp.append(y, 1)\n z = jnp.cumprod(y)\n w = jnp.sort(y)"
    account = nb.run(f"y = jnp.ones(307)\n{loop}").text
    assert "keep the array at its full size" in account.splitlines()[-1]
