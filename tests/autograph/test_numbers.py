"""Python's numbers are wider than the JAX scalars that a run-time branch or loop carries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn

N = np.int32(3)


def count_up(n, start, step):
    total = start()
    while n > 0:
        total, n = total + step, n - 1
    return total


@pytest.mark.parametrize("start", [2**40, -(2**31) - 1, np.int64(2**40), np.array([1, 2**40])])
def test_a_start_that_does_not_fit_is_refused(start):
    with pytest.raises(OverflowError, match=r"`total`.*while n > 0.*\d{10} does not fit in int32"):
        tracefn.function(count_up)(N, lambda: start, 1)


def test_a_step_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match=r"`total`.* 2147483648 does not fit in int32"):
        tracefn.function(count_up)(N, lambda: 0, 2**31)


def test_an_operand_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match="2147483648"):
        tracefn.function(lambda n: (1 if n > 0 else 2) + 2**31)(N)


def test_an_int_must_fit_in_the_dtype_of_the_other_branch():
    with pytest.raises(OverflowError, match="300 does not fit in uint8"):
        tracefn.function(lambda n: 300 if n > 0 else n)(np.uint8(1))


def test_64_bits_hold_it():
    with jax.enable_x64(True):
        assert tracefn.function(count_up)(N, lambda: 2**40, 2**31) == 2**40 + 3 * 2**31


def test_an_index_that_would_outgrow_its_array_stays_a_python_int():
    def f(n):
        total = 0
        for index, item in enumerate(jnp.arange(4) + n, 2**31 - 2):
            total += (index > 0) * item
        return total

    assert tracefn.function(f)(N) == f(N)


@pytest.mark.parametrize(
    "factor",
    [lambda i: (1 - (1 - 1e-9) ** (i + 1)) * 1e9, lambda i: (i * 0.1 + 1e8) - 1e8],
    ids=["power", "sum"],
)
def test_floats_made_from_an_index_have_pythons_precision(factor):
    def f(n):
        total = 0.0
        for index, item in enumerate(jnp.arange(4.0) + n):
            total += item * factor(index)
        return total

    np.testing.assert_allclose(tracefn.function(f)(N), f(N), rtol=1e-6)


def test_scaling_by_an_index_keeps_the_scan(primitives):
    def f(n):
        mean, count = 0, 0
        for index, item in enumerate(jnp.arange(9.0) + n):
            mean += (item - mean) * (1 / (index + 1))
            count += item > 4
        return mean, count

    assert "scan" in primitives(f, N)


def test_a_count_that_is_summed_past_32_bits_stays_a_python_int():
    def f(n):
        total, a, b = 0, 2**29, 2**29
        for item in jnp.arange(5) + n:
            a, b = b, a + b
            total += item * (a > 0)
        return total

    assert tracefn.function(f)(N) == f(N)


def test_a_sum_of_chosen_bools_is_refused_whatever_holds_them():
    def added(first, second):
        return first + second

    def added_in_place(first, second):
        first += second
        return first

    for add in (added, added_in_place):
        with pytest.raises(TypeError, match="adds a bool"):
            tracefn.function(lambda n, add: add(not n, not n))(N, add)
