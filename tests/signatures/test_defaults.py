"""A default that the caller did not pass stays the Python value that it is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from guards.worlds import Twins
from support import assert_close, ones


@pytest.mark.parametrize(
    ("parameters", "expression"),
    [
        ("t=np.array([1e9 + 1, 1e9])", "x * (t[0] - t[1])"),
        ("w={'z': 1.0, 'a': 2.0}", "x * next(iter(w.values()))"),
        ("m=np.array([True, False])", "x[m]"),
        ("n=np.prod((2, 1))", "x.reshape(n)"),
        ("n=jnp.int32(2)", "x.reshape(int(n))"),
        ("names={'bias'}", "x * len(names)"),
        ("names=[], k=3, /, *rest, more={1}", "x * k * len(more)"),
    ],
)
def test_it_gives_what_jit_gives(parameters, expression):
    twins = Twins(f"def body(x, {parameters}): return {expression}")
    assert_close(jnp.asarray(twins.call(ones(2))), jax.jit(twins.plain["body"])(ones(2)))


def test_it_is_guarded_and_later_arguments_still_arrive():
    table = np.ones(2)

    @tracefn.function
    def f(x, t=table, k=1):
        return x * t * k

    assert_close(f(ones(2), k=2), [2, 2])
    table[0] = 5
    assert_close(f(ones(2), k=2), [10, 2])
    assert_close(f(ones(2), np.zeros(2), 2), [0, 0])


@pytest.mark.parametrize("jit", [jax.jit, tracefn.jit, lambda f: functools.partial(jax.jit(f))])
def test_it_is_not_passed_to_a_jitted_body_which_would_trace_it(jit):
    body = jit(lambda x, n=2: x[:n])
    assert_close(tracefn.function(body)(ones(3)), body(ones(3)))


def test_an_edit_to_the_keywords_of_a_partial_is_noticed():
    body = functools.partial(lambda x, k: x * k, k=2)
    f = tracefn.function(body)
    for k in (2, 2, 3, 3):
        body.keywords["k"] = k
        assert_close(f(ones(2)), body(ones(2)))
