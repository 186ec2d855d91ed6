"""Fixes are checked before they are offered, and cost what they promise."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import assert_close, f32, i32, model_library, ones, storms_expected
from tracefn import Variable, function

pytestmark = storms_expected


def options_offered(f):
    return [fix.code.removeprefix("@tracefn.function") for fix in f.fixes() if fix.can_apply]


@pytest.mark.parametrize(
    ("calls", "code"),
    [
        ([(4, 0.1 * n) for n in range(5)], '(dynamic=("rate",))'),
        ([(4, 0.5), (4, 0.25), (4, 0.75), (3, 0.1)], '(dynamic=("rate",))'),
        ([(rows, 0.5) for rows in (2, 3, 5, 9, 20, 30)], "(pad=True)"),
        ([(rows, 0.1 * rows) for rows in (2, 3, 5, 9, 20, 30)], '(dynamic=("rate",), pad=True)'),
    ],
)
def test_the_best_fix_costs_what_it_predicts(calls, code):
    def body(x, rate):
        return (jnp.tanh(x) * rate).mean(axis=0)

    f = function(body)
    for rows, rate in calls:
        f(ones(rows, 2), rate)
    best, traces, compiles = f.fixes()[0], f.tracing_count, f.compile_count
    assert best.code == f"@tracefn.function{code}"
    cost = f"{best.traces} trace{'s' * (best.traces > 1)} and {best.compiles} compile"
    assert (
        f"Fix: {best.code}\n       {best.reason}: these calls would have made {cost}" in f.explain()
    )
    best.apply()
    for rows, rate in calls:
        assert_close(f(ones(rows, 2), rate), body(ones(rows, 2), rate))
    assert (f.tracing_count - traces, f.compile_count - compiles) == (best.traces, best.compiles)
    assert [code for code in options_offered(f) if "input_signature" not in code] == []


def test_a_number_that_is_used_as_a_shape_is_never_made_dynamic():
    f = function(lambda x, n, rate: x[:n].sum() * rate)
    for n in (1, 2, 3, 1, 2, 3):
        f(ones(4), n, 0.1 * f.tracing_count)
    assert options_offered(f) == ['(dynamic=("rate",))']
    assert 'dynamic=("n"' not in f.explain()


def in_a_loop(x, t):
    return jax.lax.fori_loop(0, 2, lambda _, y: y * 2**-t, x)


@pytest.mark.parametrize(
    ("body", "values", "is_offered"),
    [
        (lambda x, t: x * 2**-t, range(1, 5), False),
        (lambda x, t: x * 10 ** -(t // 2), range(4), False),
        (in_a_loop, range(1, 5), False),
        (lambda x, t: x * float(2) ** -t, range(1, 5), True),
        (lambda x, t: x * 7**t, range(1, 5), False),  # Not for long.
        (lambda x, t: x / (1 + t * t), range(1, 5), False),
        (lambda x, t: x * (0.5 * 2**t), range(30, 34), False),
        (lambda x, t: x * (1.0 / t**2), range(50_000, 50_004), False),
        (lambda x, t: x * (0.5 * (1 << t)), range(30, 34), False),
        (lambda x, t: x * (t % 1000), range(1_700_000_000_001, 1_700_000_000_005), False),
        (lambda x, t: x * (t % 3 + t // 2 + (t & 1)), range(-2, 2), True),
        (lambda x, t: x * 0.1 ** ((t >= 2) + (t >= 4)), range(6), False),
        (lambda x, t: x * 2 if t >= 2 or t >= 4 else x, range(6), True),
        (lambda x, t: x * (t / 900 if t < 900 else 0.9 ** (t - 900)), range(0, 1000, 190), True),
        (lambda x, t: x / 2 ** (t - 3) if t >= 3 else x, range(6), False),
        (lambda x, t: x * 2 ** (3 - t) if t >= 3 else x, range(6), False),
        (lambda x, t: x * round(t / 2), range(6), True),
        (lambda x, t: x * round(t, 1), (0.15, 0.25, 0.35, 0.45), False),
        (lambda x, t: x * round(t, 1), (0.12, 0.23, 0.34, 0.46), True),
        (lambda x, t: x * (1 - t), [1 - n * 1e-9 for n in range(1, 5)], False),
    ],
)
def test_dynamic_is_offered_only_if_the_answers_stay(body, values, is_offered):
    f = function(body)
    before = [float(f(f32(1), value)) for value in values]
    fixes = [fix for fix in f.fixes() if fix.can_apply]
    assert bool(fixes) == is_offered
    for fix in fixes[:1]:
        fix.apply()
    assert [float(f(f32(1), value)) for value in values] == pytest.approx(before, rel=1e-4)


def test_a_number_whose_type_is_tested_is_never_made_dynamic():
    def body(x, rate):
        return x * (rate if isinstance(rate, float) else 0.0)

    f = function(body)
    for rate in (0.1, 0.2, 0.3):
        f(f32(1), rate)
    assert options_offered(f) == []
    with pytest.raises(TypeError, match=r"Python type of `rate`.*out of `dynamic`"):
        function(body, dynamic="rate")(f32(1), 0.5)


def test_only_a_request_runs_the_body_to_find_out():
    runs = []

    @function
    def f(x, rate):
        runs.append(1)
        return x * np.sqrt(rate)

    for rate in (1.0, 4.0, 9.0):
        f(f32(1), rate)
    assert "may help" in f.explain()
    assert len(runs) == 3
    assert options_offered(f) == []
    assert len(runs) == 4


def test_only_the_number_that_varies_is_made_dynamic():
    f = function(lambda x, opts: x[: opts["n"]] * opts["rate"])
    for rate in (1.0, 2.0, 3.0):
        f(ones(4), {"n": 2, "rate": rate})
    assert options_offered(f) == ["""(dynamic=("opts['rate']",))"""]


def test_padding_is_offered_only_where_it_works():
    f = function(lambda x: jnp.fft.fft(x))
    for size in range(2, 7):
        f(ones(size))
    assert "pad=True" not in f.explain()
    assert [fix.code for fix in f.fixes()] == ["# keep `x` to a few sizes"]


def test_checking_disturbs_no_count_variable_or_output(capsys):
    v, exits = Variable(0), []
    inner = function(lambda x, rate: x * rate)

    @function(max_traces=3)
    def f(x, rate):
        print("tracing")
        tracefn.on_trace_exit(lambda: exits.append(1))
        with tracefn.init_scope():
            v.assign_add(100)
        v.assign_add(1)
        return inner(x, rate)

    for rate in (1.0, 2.0, 3.0):
        f(f32(1), rate)
    capsys.readouterr()

    def state():
        totals = tracefn.report().splitlines()[0]
        return f.events, inner.events, f.concrete_functions, v.numpy(), len(exits), totals

    before = state()
    with tracefn.budget(traces=0, compiles=0):
        assert options_offered(f) == ['(dynamic=("rate",), max_traces=3)']
    assert (state(), capsys.readouterr().out) == (before, "")


def test_a_change_to_the_users_code_cannot_be_applied():
    scale = 0.0
    f = function(lambda x: x * scale)
    for value in (1.0, 2.0, 3.0):
        scale = value
        f(f32(1))
    (fix,) = f.fixes()
    assert (fix.code, fix.traces, fix.can_apply) == ("# pass `scale` in as an argument", 1, False)
    with pytest.raises(ValueError, match="your own code"):
        fix.apply()


def test_the_warning_offers_the_fix_that_a_request_finds():
    f = function(lambda table, row, rate: table[row].max() * rate)
    with pytest.warns(tracefn.RetracingWarning) as said:
        for row in range(5):
            f(ones(8, 4), row, 1 - row / 10)
    assert f"Fix: {f.fixes()[0].code}\n" in str(said[0].message)
    assert options_offered(f) == ['(dynamic=("row", "rate"))']


Pair = collections.namedtuple("Pair", "w steps")


def many(dtype, **others):
    return others | {f"w{i}": ones(2, dtype=dtype) for i in range(6)}


def on(device, tree, spec=None):
    cpus = jax.devices("cpu")
    mesh = jax.sharding.Mesh(np.array(cpus[:2]), ("d",))
    return jax.device_put(tree, cpus[device] if spec is None else jax.NamedSharding(mesh, spec))


ARGUMENTS = {
    "an array": lambda: (ones(2), ones(2, dtype="int32")),
    "two leaves": lambda: ({"a": f32(1), "b": f32(1)}, {"a": i32(1), "b": i32(1)}),
    "a tree": lambda: (many("float32"), many("bfloat16")),
    "most of a tree": lambda: (many("float32", n=i32(0)), many("bfloat16", n=i32(0))),
    "a field of a tuple": lambda: (Pair(f32(1), i32(0)), Pair(i32(1), i32(0))),
    "a weak type": lambda: (Pair(jnp.asarray(1.0), i32(0)), Pair(f32(1), i32(0))),
    "a number": lambda: (1.0, f32(1)),
    "an int": lambda: (1.0, 1),
    "a list": lambda: ([f32(1)], (f32(1),)),
    "a key": lambda: (jax.random.PRNGKey(0), jax.random.key(0)),
    "a device": lambda: (many("float32"), on(1, many("float32"))),
    "a sharding": lambda: (on(0, ones(2), jax.P()), on(0, ones(2), jax.P("d"))),
}


@pytest.mark.parametrize("case", ARGUMENTS)
def test_a_line_for_the_caller_runs_and_leaves_one_trace_and_one_compile(case):
    before, after = (function(lambda arg: jax.tree.leaves(arg)) for _ in range(2))
    for value in ARGUMENTS[case]():
        before(value)
    (fix,) = before.fixes()
    before.clear_cache()
    for value in ARGUMENTS[case]():
        names = {"value": value, "jax": jax, "jnp": jnp}
        exec(fix.code, names)
        after(names["value"])
    assert (after.tracing_count, after.compile_count) == (1, 1), fix.code
    assert "would have made" not in before.explain()


@pytest.mark.parametrize(
    "line",
    [
        "x[:pos].sum()",
        "jnp.mean(x[:, :pos], axis=1)",
        "x[..., pos:].max()",
        "x[pos : pos + 2] * 2",
        "jnp.prod(x[1 : pos + 2])",
    ],
)
def test_a_slice_by_a_number_is_rewritten_so_that_the_number_can_be_dynamic(nb, line):
    loop = "[f(jnp.arange(-40.0, -4).reshape(6, 6) / 9, pos) for pos in (1, 2, 3)]"
    nb.run(f"%%tracefn f(x, pos)\n{line}")
    expected = nb.value(loop)
    nb.run(f"%%tracefn f(x, pos) --dynamic pos\n{nb['f'].fixes()[0].code}")
    assert_close(nb.value(loop), expected)
    assert nb["f"].tracing_count == 1


def test_two_causes_that_come_together_get_one_line():
    f = function(lambda a, b: None)
    for a, b in ((f32(1), f32(1)), (i32(1), i32(1))):
        f(a, b)
    (fix,) = f.fixes()
    assert fix.code == "a = jnp.asarray(a, jnp.float32); b = jnp.asarray(b, jnp.float32)"


def test_a_short_last_batch_is_padded_to_the_size_of_the_others():
    f = function(lambda batch: batch.mean())
    for rows in (8, 8, 8, 5):
        f(ones(rows, 2))
    best, compiles = f.fixes()[0], f.compile_count
    assert "pad=(8,)" in best.code
    best.apply()
    assert [float(f(ones(rows, 2))) for rows in (8, 8, 8, 5)] == [1, 1, 1, 1]
    assert f.compile_count - compiles == best.compiles == 1


def test_a_sweep_of_learning_rates_is_told_of_the_optimizers_option_and_of_a_function(nb):
    model_library("flax.training.train_state")
    nb.run("import optax\nfrom flax.training.train_state import TrainState")
    nb.run("step = jax.jit(lambda state: state.apply_gradients(grads=state.params))")
    sweep = """
states = [TrainState.create(apply_fn=None, params=dict(w=x), tx=optax.sgd(r)) for r in {}]
results = [step(state).params["w"][1].item() for state in states]"""
    nb.run(sweep.format((0.1, 0.2, 0.3, 0.4)))
    said = nb.run("%tracefn why step").text
    assert "optax.inject_hyperparams" in said
    assert "%tracefn fix step --jit" in said
    assert "Applied" in nb.run("%tracefn fix step").text
    nb.run(sweep.format((0.5, 0.75)))
    assert nb["results"] == [0.5, 0.25]


def test_a_function_with_no_parameters_gets_advice_when_called_as_an_attribute(nb):
    nb.run("import types\nbox = types.SimpleNamespace(f=tracefn.function(lambda: x[:n]))")
    nb.run("for n in range(6):\n    box.f()")
    assert "pass `n` in as an argument" in nb.run("%tracefn why box.f").text


@pytest.mark.parametrize(
    ("line", "condition"),
    [
        ("(v > 4)[:n].sum()", "no end of the slice is negative"),
        ("(v if v.ndim else -v)[:n].sum()", "no end of the slice is negative"),
        ("v[:n].sum(axis=0).min()", "no end of the slice is negative"),
        ("v[n - 3 : n].sum()", "no end of the slice is negative"),
        ("v[: n or 2].sum()", "no end of the slice is negative"),
        ("v[:n].max()", "the array holds floats"),
        ("v[n : n + 4].sum()", "the slice lies within the array"),
        ("v[:n].sum(axis=1).min()", None),
        ("v[:n].sum(axis=-1)", None),
        ("jnp.mean(v[:n], 1).sum()", None),
        ("v[:n].mean(where=True)", None),
        ("len(v[:n])", None),
        ("(v[:n] + 1).sum()", None),
        ("v[:n].sum() + v[:n:2].sum()", None),
        ("np.prod(v.shape[:n])", None),
    ],
)
def test_a_rewritten_slice_gives_the_same_answer_under_its_condition(nb, line, condition):
    nb.run("import numpy as np\nv = jnp.arange(24.0).reshape(8, 3)")
    nb.run(f"@tracefn.function\ndef f(v, n):\n    return {line}")
    nb.run("for n in range(1, 5):\n    f(v, n)")
    rewrites = [fix for fix in nb["f"].fixes() if fix.code.startswith("return ")]
    assert len(rewrites) == bool(condition)
    for fix in rewrites:
        assert fix.reason.endswith(condition)
        assert nb.value(fix.code.removeprefix("return ")) == nb.value(line)


@pytest.mark.parametrize(
    "values",
    [
        lambda: (1, 1.0, 0.5),
        lambda: (i32(1), f32(0.5)),
        lambda: (0.5, i32(1)),
        lambda: (jnp.uint8(1), i32(300)),
    ],
)
def test_no_line_for_the_caller_changes_a_value(values):
    f = function(lambda a: a * 2)
    for value in values():
        f(value)
    assert {fix.code[0] for fix in f.fixes() if not fix.can_apply} == {"#"}


def test_no_line_for_the_caller_assigns_to_an_item_that_may_be_read_only():
    f = function(lambda a: a * 2)
    for batch in ((f32(1),), (i32(1),)):
        f(batch[0])
    assert f.fixes()[0].code.startswith("# convert what is passed as `a`")
