"""Fixes are checked before they are offered, and cost what they promise."""

import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import assert_close, f32, ones, storms_expected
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
    assert options_offered(f) == []


def test_a_number_that_is_used_as_a_shape_is_never_made_dynamic():
    f = function(lambda x, n, rate: x[:n].sum() * rate)
    for n in (1, 2, 3, 1, 2, 3):
        f(ones(4), n, 0.1 * f.tracing_count)
    assert options_offered(f) == ['(dynamic=("rate",))']
    assert 'dynamic=("n"' not in f.explain()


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
    f.explain()
    assert len(runs) == 3
    assert options_offered(f) == []
    assert len(runs) == 4


def test_the_warning_does_not_make_an_untried_number_dynamic():
    f = function(lambda x, opts: x[: opts["n"]] * opts["rate"])
    for rate in (1.0, 2.0, 3.0):
        f(ones(4), {"n": 2, "rate": rate})
    assert "dynamic" not in f.explain()
    assert options_offered(f) == []


def test_padding_is_offered_only_where_it_works():
    f = function(lambda x: jnp.sort(x))
    for size in range(2, 7):
        f(ones(size))
    assert "pad" not in f.explain()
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
        return f.events, inner.events, f.concrete_functions, v.numpy(), len(exits), tracefn.report()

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
