"""Where work runs, and where Variables live."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import f32
from tracefn import ArraySpec, Variable, function


@pytest.fixture
def cpus():
    return jax.devices("cpu")


def test_work_runs_on_the_inputs_device_or_else_the_default_one(cpus, xla):
    w = f32(2)
    f = function(lambda x: x * w)
    with jax.default_device(cpus[1]):
        concrete = f.get_concrete_function(ArraySpec([]))
    for device in (cpus[2], cpus[3]):
        assert concrete(jax.device_put(np.float32(1), device)).devices() == {device}
        with jax.default_device(device):
            assert f(np.float32(1)).devices() == concrete(1).devices() == {device}
    assert f.tracing_count == 6  # The default device is a part of JAX's context.


def test_results_stay_on_the_default_backend(xla):
    assert function(lambda x: x + 1)(np.ones(2)).devices() == {jax.devices()[0]}


def test_explicit_placement_in_the_body_is_honoured(cpus, xla):
    f = function(lambda x: jax.device_put(x + 1, cpus[2]))
    assert [f(np.float32(1)).devices() for _ in range(2)] == [{cpus[2]}] * 2


@pytest.mark.parametrize("initial", [1.0, lambda: jnp.ones(())])
def test_a_new_variable_lands_on_the_innermost_default_device(initial, cpus, xla):
    made = []

    @function
    def f():
        if not made:
            made.append(Variable(initial))
            with jax.default_device(cpus[2]):
                made.append(Variable(initial))

    with jax.default_device(cpus[1]):
        f()
    assert [v.devices() for v in made] == [{cpus[1]}, {cpus[2]}]


def test_variables_on_different_devices_are_named(cpus, xla):
    a, b = (Variable(jax.device_put(1.0, cpus[i]), name=name) for i, name in ((1, "a"), (2, "b")))
    add = function(lambda x, y: x + y)
    assert add(a, np.float32(1)).devices() == add(a, Variable(1.0)).devices() == {cpus[1]}
    with pytest.raises(ValueError, match=r"`a` on .*; `b` on"):
        add(a, b)


def test_a_sharded_variable_keeps_its_sharding(cpus, xla):
    mesh = jax.sharding.Mesh(np.array(cpus[:2]), ("d",))
    sharding = jax.NamedSharding(mesh, jax.P("d"))
    v = Variable(jax.device_put(np.float32([1, 2]), sharding))
    function(lambda: v.assign_add(5))()
    assert [shard.data.item() for shard in v.read_value().addressable_shards] == [6, 7]
    reset = function(lambda: v.assign(jnp.zeros(2)))
    for _ in range(3):
        reset()
        assert v.sharding == sharding


def test_a_misspelt_name_in_in_shardings_is_refused():
    with pytest.raises(TypeError, match="Did you mean `batch`"):
        function(lambda batch: batch, in_shardings={"bacth": None})
