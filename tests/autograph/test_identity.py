"""A value that is chosen at run time is a new object, where Python's might be an old one."""

import jax.numpy as jnp
import numpy as np
import pytest

import tracefn

X = np.float32(1)


@pytest.mark.parametrize("make", [jnp.sin, lambda x: {"w": x}, lambda x: (x, 1)])
def test_the_identity_of_a_chosen_value_is_refused(make):
    def f(x):
        best, params = make(x), make(x + 1)
        if x > 0:
            best = params
        return best is not params

    with pytest.raises(TypeError, match=r"best is not params.* tests the identity"):
        tracefn.function(f)(X)


def test_other_tests_of_identity_are_pythons(agrees):
    missing = object()

    def f(x):
        first, second = [x], [x]
        chosen = same = x if x > 0 else -x
        return chosen is missing, chosen is same, first is second, first is not second

    agrees(f, [X], [-X])


def test_a_numpy_array_that_may_have_been_chosen_cannot_change():
    def f(x):
        best, current = np.ones(2), np.zeros(2)
        if x > 0:
            best = current
        current[0] = 5
        return best

    with pytest.raises(ValueError, match="A NumPy array is changed in place"):
        tracefn.function(f)(X)
