"""A loaded general trace serves the sizes at which it holds, and refuses the rest."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracefn
from support import ramp
from tracefn import ArraySpec


def general(body, *shapes, dtype="float32"):
    f = tracefn.function(body, input_signature=[ArraySpec(shape, dtype) for shape in shapes])
    f.get_concrete_function()
    return f


def test_one_trace_serves_every_length_with_no_retrace_or_warning(reloaded):
    loaded = reloaded(general(lambda x: x.sum() + x.shape[0], (None,), dtype="int32"))
    with tracefn.budget(traces=0):
        results = [loaded(np.arange(size, dtype=np.int32)) for size in range(7)]
    assert results == [sum(range(size + 1)) for size in range(7)]


def test_tracing_for_a_save_leaves_the_functions_own_traces_alone(reloaded, capsys):
    inner = tracefn.function(lambda x: x + 1)

    def outer(x):
        print("tracing")
        return inner(x)

    f = general(outer, (None,))
    before = f.concrete_functions, f.events, inner.concrete_functions, inner.events
    with tracefn.budget(traces=0):
        assert reloaded(f)(ramp(0)).shape == (0,)
    assert (f.concrete_functions, f.events, inner.concrete_functions, inner.events) == before
    assert (f.tracing_count, f.get_concrete_function()) == (1, before[0][0])
    assert capsys.readouterr().out == "tracing\n"


def test_a_size_that_the_body_singles_out_takes_its_own_path(reloaded):
    def body(x):
        return -x if x.shape[0] == 3 else x[1:].sum() + x

    loaded = reloaded(general(body, (None,)))
    for size in range(5):
        assert_array_equal(loaded(ramp(size)), body(ramp(size)))


def test_a_size_with_no_trace_for_its_path_is_refused(reloaded):
    loaded = reloaded(general(lambda x: -x if x.shape[0] % 2 == 0 else x, (None,)))
    assert_array_equal(loaded(ramp(11)), ramp(11))
    with pytest.raises(TypeError, match=r"shape\[0\] % 2.* tests whether a size equals 0"):
        loaded(ramp(10))


def test_size_zero_is_refused_if_the_body_fails_there(reloaded):
    with pytest.raises(TypeError, match="a size is 0"):
        reloaded(general(jnp.max, (None,)))(ramp(0))


def test_sizes_that_the_body_compares_take_both_paths(reloaded):
    def body(x, y):
        return x.sum() if x.shape == y.shape else y.sum()

    loaded = reloaded(general(body, (None,), (None,)))
    assert [loaded(ramp(2), -ramp(2)), loaded(ramp(2), -ramp(3))] == [3, -6]


def test_sizes_of_one_name_must_be_equal(reloaded):
    loaded = reloaded(general(jnp.dot, ("n",), ("n",)))
    assert loaded(ramp(3), ramp(3)) == 14
    with pytest.raises(TypeError, match=r"`a` \(3\) differs from one of `b` \(1\)"):
        loaded(ramp(3), ramp(1))


def test_a_body_that_needs_exact_sizes_is_saved_for_those_that_it_met(reloaded, path):
    f = general(lambda x: x * sum(range(len(x))), (None,))
    with pytest.raises(ValueError, match=r"len\(x\).* needs an exact size.* Call it with each"):
        tracefn.save(f, path)
    f(ramp(2)), f(ramp(3))
    loaded = reloaded(f)
    assert_array_equal(loaded(ramp(3)), 3 * ramp(3))
    with pytest.raises(TypeError, match="no trace"):
        loaded(ramp(4))


def test_a_size_turned_into_text_is_never_generalised(reloaded):
    f = general(lambda x: x * len(str(x.shape[0])), (None,))
    f(ramp(2))
    loaded = reloaded(f)
    assert_array_equal(loaded(ramp(2)), ramp(2))
    with pytest.raises(TypeError, match="no trace"):
        loaded(ramp(10))


def test_each_rank_that_was_met_is_saved(reloaded):
    f = general(lambda x: x.sum() * x.ndim, None)
    f(ramp(2)), f(np.float32(1))
    loaded = reloaded(f)
    assert [loaded(ramp(3)), loaded(5.0)] == [6, 0]
    with pytest.raises(TypeError, match=r"f32\[\*\]"):
        loaded(np.ones((2, 2)))


def test_a_size_that_would_overflow_is_refused(reloaded):
    loaded = reloaded(general(lambda x: x[0] * x.shape[0] ** 3, (None,)))
    assert loaded(ramp(10)) == 1000
    with pytest.raises(TypeError, match="overflows"):
        loaded(ramp(2000))


def test_a_size_in_a_result_is_that_of_the_call(reloaded):
    @dataclasses.dataclass
    class Counted:
        halves: int

    loaded = reloaded(general(lambda x: (Counted(5 - x.shape[0] // 2), x.shape[0]), (None,)))
    counted, size = loaded(ramp(5))
    assert (counted.halves, type(counted.halves), size) == (3, int, 5)
    assert tracefn.function(lambda x: jnp.zeros(loaded(x)[1]))(ramp(5)).shape == (5,)


def test_a_derivative_rule_that_singles_out_a_size_is_followed(reloaded):
    @jax.custom_vjp
    def odd(x):
        return x

    odd.defvjp(lambda x: (x, None), lambda _, g: (g * (5 if g.shape[0] == 3 else 2),))
    loaded = reloaded(general(lambda x: odd(x).sum(), (None,)))
    assert_allclose(jax.grad(loaded)(ramp(2)), [2, 2])
    assert_allclose(jax.grad(loaded)(ramp(3)), [5, 5, 5])


def test_float_arithmetic_on_a_size_is_pythons_own(reloaded):
    def body(x):
        n = x.shape[0]
        inside = jax.lax.cond(x[0] > 0, lambda: x[0] * (1 - (1 - 1e-9) ** (1.0 * n)), lambda: x[0])
        return x[0] * (1 + 1 / n) ** n, inside, (x <= 0.53 * n).sum(), x[0] * (-1 / n)

    loaded, x = reloaded(general(body, (None,))), jnp.asarray(ramp(100))
    assert_array_equal(loaded(x), body(x))
    assert_array_equal(jax.grad(lambda x: loaded(x)[1])(x), jax.grad(lambda x: body(x)[1])(x))
