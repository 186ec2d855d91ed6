"""An int that a run-time branch or loop carries has to fit in a JAX array."""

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
