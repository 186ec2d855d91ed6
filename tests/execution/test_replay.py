"""The XLA toggle, the log of executed primitives, and the debugging modes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tracefn
from support import assert_close, f32, i32, ones, xla_compiles
from tracefn import ArraySpec, Variable, function


def functions_run(log):
    return [(record.name, record.compiled) for record in log.read() if record.kind == "function"]


def primitives_run(log):
    return [record.name for record in log.read() if record.kind == "primitive"]


def everything(x):
    y = lax.cond(x.sum() > 0, jnp.sin, jnp.cos, jax.jit(jax.nn.relu)(x))
    y, rows = lax.scan(lambda c, row: (c * 0.5 + row, c.sum()), y[0], y, reverse=True)
    count = lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)
    return jax.checkpoint(jnp.tanh)(y) * count, rows.astype("bfloat16"), 2.0, x


def test_both_modes_agree_and_switching_never_retraces():
    f, x = function(everything), f32([[1, -2], [3, 4]])
    compiled = f(x)
    f.jit_compile = False
    replayed = f(x)
    assert_close(replayed, compiled)
    assert [jax.typeof(a) for a in replayed] == [jax.typeof(a) for a in compiled]
    assert (f.tracing_count, f.compile_count) == (1, 1)


def test_with_xla_off_nothing_larger_than_a_primitive_is_compiled():
    x = ones(7, 5)
    with xla_compiles() as compiled:
        function(everything, jit_compile=False)(x)
    assert "jit(sin)" in compiled
    assert not {f"jit({name})" for name in ("everything", "relu", "cond", "scan", "while")} & {
        *compiled
    }


def test_the_switch_for_all_functions_reaches_old_and_new_ones():
    old = function(lambda x: x + 1)
    old(f32(1)), old(f32(1))
    tracefn.config.jit_compile = False
    new = function(lambda x: x + 2)
    with tracefn.record_ops() as log:
        old(f32(1)), new(f32(1))
        old.jit_compile = True
        old(f32(1))
    assert [compiled for _, compiled in functions_run(log)] == [False, False, True]


def test_a_concrete_function_follows_the_switch_under_gradients_too(xla):
    @function
    def f(x):
        total = 3.0
        for i in jnp.arange(10):
            if i > 2:
                total += x**2
            else:
                total += 3
        return total

    concrete = f.get_concrete_function(ArraySpec([]))
    with tracefn.record_ops() as log:
        assert jax.value_and_grad(f)(f32(2)) == jax.value_and_grad(concrete)(f32(2)) == (40, 28)
    assert functions_run(log) == [("f", xla)] * 2
    assert bool(f.compile_count) == xla


def test_an_inner_function_keeps_its_own_switch_unless_the_outer_is_compiled():
    @function
    def inner(x):
        tracefn.check(x > 0)
        return x * 2

    @function(jit_compile=False)
    def outer(x):
        return jax.grad(inner)(x) + 1

    with tracefn.record_ops() as log:
        with pytest.raises(tracefn.CheckError):
            outer(f32(-1))
        assert set(functions_run(log)) == {("outer", False), ("inner", True)}
        inner.jit_compile = False
        outer(f32(1))
        assert set(functions_run(log)) == {("outer", False), ("inner", False)}
        outer.jit_compile = True
        outer(f32(1))
        assert set(functions_run(log)) == {("outer", True), ("inner", True)}
    assert outer.tracing_count == inner.tracing_count == 1


def test_transformations_work_through_and_inside_a_function(xla):
    def loss(table, rows):
        return (jax.nn.relu(table[rows]) ** 2).sum()

    table, rows = f32([[1, -2], [3, 4], [5, 6]]), i32([0, 2])
    f = function(loss)
    for g in (f, f.get_concrete_function(table, rows)):
        assert_close(jax.grad(g)(table, rows), jax.grad(loss)(table, rows))
        assert jax.jvp(lambda t, g=g: g(t, rows), (table,), (ones(3, 2),))[1] == 24
        assert_close(jax.vmap(g, (0, None))(jnp.stack([table, -table]), rows), [62, 4])
        assert jax.jit(g)(table, rows) == 62
    assert_close(function(jax.grad(loss))(table, rows), jax.grad(loss)(table, rows))


def test_custom_derivatives_are_kept(xla):
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
    assert jax.grad(function(lambda x: 5 * clipped(x)))(f32(1)) == 1


def test_a_loop_whose_test_differs_by_lane_replays(xla):
    def steps(n):
        return lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * 2), (0, 1))[1]

    assert function(jax.vmap(steps))(i32([1, 3])).tolist() == [2, 8]
    assert jax.vmap(function(steps))(i32([1, 3])).tolist() == [2, 8]


def test_a_function_can_close_over_a_value_being_differentiated(xla):
    def outer(w):
        inner = function(lambda x: x * w * w)
        return inner(f32(2)) + inner(f32(1))

    assert [jax.grad(outer)(3.0), function(jax.grad(outer))(f32(3))] == [18, 18]


def test_derivatives_to_third_order_match_central_differences(xla):
    @function
    def f(x):
        p = jnp.sin(x) * jnp.tan(x)
        return jnp.prod(p + p.sum(), axis=1)

    x = f32([[2, 3], [1, 4]])
    assert_close(f(x), [5.6697, 0.6421], atol=1e-3)

    def scalar(t):
        return f(x + t).sum()

    for _ in range(3):
        derivative = jax.grad(scalar)
        estimate = (scalar(f32(1e-3)) - scalar(f32(-1e-3))) / 2e-3
        assert_close(derivative(f32(0)), estimate, rtol=1e-2)
        scalar = derivative


def test_logs_each_primitive_in_order_on_hits_too_but_not_tracing(xla):
    @function
    def f(x, y):
        return jnp.sin(lax.stop_gradient(x)) @ y

    with tracefn.record_ops() as log:
        f.get_concrete_function(ones(2, 3), ones(3))
        assert log.read() == []
        for _ in range(2):
            f(ones(2, 3), np.ones(3))
            assert [(r.kind, r.name, r.shapes, r.dtypes, r.compiled) for r in log.read()] == [
                ("function", "f", ((2, 3), (3,)), (jnp.float32,) * 2, xla),
                ("primitive", "sin", ((2, 3),), (jnp.float32,), xla),
                ("primitive", "dot_general", ((2, 3), (3,)), (jnp.float32,) * 2, xla),
            ]
    f(ones(2, 3), ones(3))
    assert log.read() == []


def test_the_log_follows_branches_and_loops(xla):
    @function
    def f(x, n):
        return lax.cond(x > 0, jnp.sin, jnp.cos, lax.fori_loop(0, n, lambda _, y: jnp.exp(y), x))

    with tracefn.record_ops() as log:
        f(f32(-1), i32(3))
    assert [name for name in primitives_run(log) if name in ("exp", "sin", "cos")] == [
        *["exp"] * 3,
        "cos",
    ]


def test_logging_does_not_repeat_a_callback(xla):
    seen = []

    @function
    def f(x):
        lax.cond(x > 0, lambda: jax.debug.callback(seen.append, x), lambda: None)

    with tracefn.record_ops():
        f(f32(1))
    jax.effects_barrier()
    assert seen == [1]


def test_eager_bodies_see_real_converted_values():
    seen = []

    @function(input_signature={"x": ArraySpec([2])}, dynamic="rate")
    def f(x, rate, data, n):
        seen.append((x.tolist(), x.dtype, float(rate), isinstance(data, jax.Array), n))
        return x * rate, n

    with tracefn.run_eagerly():
        results = [f([1, 2], 0.5, np.ones(1), 3) for _ in range(2)]
    assert seen == [([1, 2], jnp.float32, 0.5, True, 3)] * 2
    assert_close(results[0], (f32([0.5, 1]), i32(3)))
    assert isinstance(results[0][1], jax.Array)
    assert f.tracing_count == 0


def test_eager_mode_reaches_functions_with_a_fast_path():
    calls = []
    f = function(lambda x: calls.append(1) or x)
    f(f32(1)), f(f32(1))
    tracefn.config.run_eagerly = True
    f(f32(1))
    tracefn.config.run_eagerly = False
    with jax.disable_jit():
        f(f32(1))
    f(f32(1))
    assert (len(calls), f.tracing_count) == (3, 1)


def test_check_numerics_names_the_primitive_and_the_line():
    @function
    def inner(x):
        return lax.fori_loop(0, 3, lambda _, y: jnp.log(y), x)

    @function
    def outer(x):
        return inner(x + 1)

    assert np.isnan(outer(f32(1)))
    message = (
        r"`log` made a NaN from finite inputs \(f32\[\]\)\n.*jnp.log\(y\).*\n  in outer → inner"
    )
    with tracefn.check_numerics():
        for call in (outer, jax.grad(outer)):
            with pytest.raises(tracefn.CheckError, match=message):
                call(f32(1))
        with pytest.raises(tracefn.CheckError, match="`log` made an infinity"):
            outer(f32(-1))
        assert np.isnan(outer(f32(np.nan)))
        assert np.isfinite(outer(f32(100)))
    assert outer.tracing_count == 1


def test_compare_gives_differences_and_changes_nothing():
    v, x = Variable(1.0, name="v"), ones(3)

    @function(donate_argnames="x")
    def f(x):
        v.assign_add(1.0)
        return {"y": x / 3, "nan": x[0] * np.nan}

    comparison = f.compare(x)
    assert list(comparison.differences) == ["result['nan']", "result['y']", "Variable v"]
    assert max(comparison.differences.values()) < 1e-6
    assert min(comparison.seconds_on, comparison.seconds_off) > 0
    assert (v.numpy(), x.is_deleted(), f.jit_compile, f.tracing_count) == (1, False, True, 1)


@pytest.mark.parametrize("first", [np.float32(1), np.int8(-2), np.int64(2**60)])
def test_compare_finds_a_real_difference(first):
    results = iter([first, first, first + 3, first + 3])
    scalar = jax.ShapeDtypeStruct((), first.dtype)
    f = function(lambda: jax.pure_callback(lambda: next(results), scalar))
    jax.config.update("jax_enable_x64", True)  # A callback's thread would not see a local setting.
    try:
        assert f.compare().differences == {"result": 3}
    finally:
        jax.config.update("jax_enable_x64", False)


def test_check_numerics_finds_a_nan_that_only_the_compiled_program_makes(capsys):
    def body(x, square):
        jax.debug.print("ran")
        return jnp.sqrt(x * x - square)

    f, x = tracefn.function(body), np.linspace(1.1, 2, 16, dtype="float32")
    if not np.isnan(f(x, x * x)).any():
        pytest.skip("This processor does not fuse a multiplication with a subtraction.")
    capsys.readouterr()
    with pytest.raises(tracefn.CheckError, match="only when compiled"), tracefn.check_numerics():
        f(x, x * x)
    assert (f.compile_count, capsys.readouterr().out) == (1, "ran\n")


def test_check_numerics_stops_at_a_nan_that_comes_from_a_deliberate_infinity():
    @tracefn.function
    def attend(scores, mask):
        return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))

    scores = jnp.arange(3.0)
    with tracefn.check_numerics():
        assert attend(scores, scores > 0)[0] == 0
        with pytest.raises(tracefn.CheckError, match=r"(?s)`sub` made a NaN.*jax.nn.softmax"):
            attend(scores, scores < 0)


def test_check_numerics_passes_a_nan_from_an_infinity_that_is_dropped():
    with tracefn.check_numerics():
        assert tracefn.function(jnp.logaddexp)(*jnp.full((2, 1), -jnp.inf)) == -jnp.inf


@pytest.mark.parametrize("transform", [jax.vmap, lambda f: jax.vmap(jax.grad(f))])
def test_check_numerics_sees_every_lane(transform):
    log = transform(tracefn.function(jnp.log))
    with tracefn.check_numerics():
        assert np.isfinite(log(f32([1, 2]))).all()
        with pytest.raises(tracefn.CheckError, match="`log` made a NaN from finite"):
            log(f32([1, -2]))


def test_check_numerics_sees_an_overflow_beside_a_deliberate_infinity():
    weights = tracefn.function(lambda scores: jnp.exp(jnp.where(scores > 0, scores, -jnp.inf)))
    with tracefn.check_numerics():
        assert weights(f32([-1, 1]))[0] == 0
        with pytest.raises(tracefn.CheckError, match="`exp` made an infinity from finite"):
            weights(f32([-1, 100]))


def test_check_numerics_passes_over_a_token():
    f = function(lambda x: (lax.after_all(lax.create_token()), x + 1)[1])
    with tracefn.check_numerics():
        assert f(f32(1)) == 2
