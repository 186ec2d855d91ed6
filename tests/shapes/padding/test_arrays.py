"""Buckets, and padding and cutting arrays without a compile for each size."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from shapes.padding.garbage import numbers
from support import xla_compiles
from tracefn._shapes.padding import bucket, cut_array, pad_array


def test_default_buckets_are_powers_of_two_from_16():
    assert [bucket(n, None) for n in (0, 1, 16, 17, 32, 33, 1025)] == [16, 16, 16, 32, 32, 64, 2048]


def test_the_largest_listed_bucket_doubles_until_it_fits():
    assert [bucket(n, (100, 10)) for n in (1, 10, 11, 101, 200, 201)] == [
        10,
        10,
        100,
        200,
        200,
        400,
    ]


@pytest.fixture
def compiles():
    with xla_compiles() as seen:
        yield seen


ARRAYS = {
    "numpy": lambda: np.arange(21, dtype=np.float32).reshape(7, 3),
    "bfloat16": lambda: jnp.arange(21, dtype=jnp.bfloat16).reshape(7, 3),
    "weak": lambda: jnp.full((7, 3), 2.0),
    "committed": lambda: jax.device_put(jnp.ones((7, 3), bool), jax.devices()[0]),
    "keys": lambda: jax.random.split(jax.random.key(0), (7, 3)),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_padding_and_cutting_keep_the_array_and_compile_nothing(kind, compiles):
    x = ARRAYS[kind]()
    compiles.clear()
    padded, cut = pad_array(x, (19, 5)), cut_array(x, (5, 2))
    assert not compiles
    assert jax.typeof(padded) == jax.typeof(x).update(shape=(19, 5))
    assert jax.typeof(cut) == jax.typeof(x).update(shape=(5, 2))
    assert type(cut) is type(x)
    for result in (padded, cut):
        assert getattr(result, "committed", False) == getattr(x, "committed", False)
    np.testing.assert_array_equal(numbers(padded)[:7, :3], numbers(x))
    np.testing.assert_array_equal(numbers(cut), numbers(x)[:5, :2])


def test_a_cut_result_can_be_donated():
    cut = cut_array(jnp.ones((16, 64)), (9, 64))
    assert jax.jit(jnp.negative, donate_argnums=0)(cut).sum() == -9 * 64
    assert cut.is_deleted()


def test_arrays_stay_on_their_devices():
    script = """
import jax, numpy as np
from tracefn._shapes.padding import cut_array, pad_array
devices = jax.devices()
rows = jax.NamedSharding(jax.sharding.Mesh(devices, "rows"), jax.P("rows"))
for place in (devices[1], rows):
    x = jax.device_put(np.arange(6), place)
    padded = pad_array(x, (16,))
    cut = cut_array(padded, (5,))
    assert padded.sharding == x.sharding and cut.devices() == x.devices()
    assert cut.tolist() == [0, 1, 2, 3, 4]
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_padding_makes_no_implicit_transfer():
    doubled = tracefn.jit(lambda x: (x * 2, x.mean()), pad=True)
    inputs = [jax.device_put(np.arange(size, dtype="float32")) for size in (3, 5, 7, 7, 7)]
    with jax.transfer_guard("disallow"):
        results = list(map(doubled, inputs))
    for x, (twice, mean) in zip(inputs, results, strict=True):
        assert (twice.tolist(), mean) == ([2 * n for n in range(len(x))], (len(x) - 1) / 2)
