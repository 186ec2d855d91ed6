"""A loop that `jax.jit` accepts gives the same result here, as a scan or unrolled."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn

ROWS = np.arange(1, 13, dtype=np.float32).reshape(4, 3)


def appends(xs):
    rows = []
    for x in xs:
        rows.append(x * 2)
    return jnp.stack(rows)


def grows(xs):
    flat = jnp.zeros(0)
    for x in xs:
        flat = jnp.concatenate([flat, x])
    return flat


def counts(xs):
    count = 0
    for _ in xs:
        count += 1
    return jnp.ones(count)


def uses_the_last_index(xs):
    for i, x in enumerate(xs):
        size, last = i + 1, x
    return jnp.ones((size, i)) * last[0]


def indexes_a_list(xs):
    total = 0.0
    for i, x in enumerate(xs):
        total += x[: i + 1].sum() * [1, 2, 3, 4][i]
    return total


def formats_the_index(xs):
    total, scales = 0.0, {"row1": 5, "2": 7}
    for i, x in enumerate(xs):
        total += x.sum() * scales.get(f"row{i}", 1)
    for i, x in enumerate(xs):
        total += x.sum() * scales.get(str(i), 1)
    for i, x in enumerate(xs):
        total += x.sum() * isinstance(i, int)
    return total


def catches_an_error(xs):
    total = 0.0
    for i, x in enumerate(xs):
        try:
            total += x.sum() * {0: 2}[i]
        except Exception:
            total += 1
    return total


def needs_big_ints(xs):
    total = 0.0
    for i, x in enumerate(xs):
        total += x.sum() * (100_000**i / 10.0 ** (5 * i))
    return total


def adds_python_bools(xs):
    total = 0.0
    for i, x in enumerate(xs):
        total += x.sum() * ((i > 0) + (i > 1))
    return total


def needs_double_precision(xs):
    total, time = 0.0, 1e9
    for x in xs:
        time += 1
        total += x.sum() * (time - 1e9)
    return total


def advances_an_iterator(xs):
    total, scales = 0.0, iter([1, 2, 3, 4])
    for x in xs:
        total += x.sum() * next(scales)
    return total


def draws_random_numbers(xs):
    total, generator, python = 0.0, np.random.default_rng(0), random.Random(0)
    for x in xs:
        total += x.sum() * generator.random()
    for x in xs:
        total += x.sum() * python.random()
    return total


def changes_a_numpy_array(xs):
    total, small, large = 0.0, np.zeros(1), np.zeros(200_000)
    for x in xs:
        small += 1
        total += x.sum() * float(small[0])
    for x in xs:
        large += 1
        total += x.sum() * float(large[0])
    return total


def keeps_a_closure(xs):
    for x in xs:
        scale = (lambda row: lambda value: row * value)(x)
    return scale(2)


def reorders_a_dict(xs):
    state = {"a": 1.0, "b": 2.0}
    for x in xs:
        first, second = state.values()
        state = {"b": first + x[0], "a": second}
    return jnp.stack(list(state.values()))


@pytest.mark.parametrize(
    "fn",
    [
        appends,
        grows,
        counts,
        uses_the_last_index,
        indexes_a_list,
        formats_the_index,
        catches_an_error,
        needs_big_ints,
        adds_python_bools,
        needs_double_precision,
        advances_an_iterator,
        draws_random_numbers,
        changes_a_numpy_array,
        keeps_a_closure,
        reorders_a_dict,
    ],
)
def test_a_loop_that_jit_accepts_gives_the_same_result(fn):
    np.testing.assert_allclose(tracefn.function(fn)(ROWS), jax.jit(fn)(ROWS), rtol=1e-6)
