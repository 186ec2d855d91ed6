import contextlib
import json
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import tracefn
from execution import scaling_out_worker as training

X = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def mesh_of(kind=AxisType.Auto):
    return Mesh(jax.devices("cpu")[:4], ("data",), axis_types=(kind,))


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return mesh_of(request.param)


def on(mesh, *axes):
    return NamedSharding(mesh, P(*axes))


def assert_placed(array, sharding):
    assert array.sharding.is_equivalent_to(sharding, array.ndim), array.sharding


@pytest.fixture(scope="module")
def on_one_device():
    """The weights and losses of plain JAX."""
    weights, batches = training.problem()
    losses = []
    with jax.default_device(jax.devices("cpu")[0]):
        for x, y in batches:
            value, gradients = jax.jit(jax.value_and_grad(training.loss))(weights, x, y)
            weights = [w - 0.1 * np.asarray(g) for w, g in zip(weights, gradients, strict=True)]
            losses.append(float(value))
    return weights, losses


def assert_trained_alike(weights, losses, expected):
    assert_allclose(losses, expected[1], rtol=1e-5)
    for actual, wanted in zip(weights, expected[0], strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6)


def test_a_sharded_argument_gives_what_jit_gives(mesh, xla):
    def body(x):
        return x * 2, x.sum(axis=0)

    f, x = tracefn.function(body), jax.device_put(X, on(mesh, "data"))
    for _ in range(2):
        for actual, expected in zip(f(x), jax.jit(body)(x), strict=True):
            assert_array_equal(actual, expected)
            assert_placed(actual, expected.sharding)


def test_in_shardings_spread_host_arguments(mesh, xla):
    rows = on(mesh, "data")
    for shardings in ((rows, None), {"x": rows}, rows):
        f = tracefn.function(lambda x, scale: x * scale, in_shardings=shardings)
        for _ in range(2):
            assert_array_equal(f(X, 2), 2 * X)
            assert_placed(f(X, 2), rows)


def test_out_shardings_follow_the_structure_of_the_result(mesh, xla):
    rows, columns = on(mesh, "data"), on(mesh, None, "data")
    f = tracefn.function(
        lambda x: {"a": x + 1, "b": [x, "text"]}, out_shardings={"a": rows, "b": columns}
    )
    for _ in range(2):
        result = f(jax.device_put(X, on(mesh)))
        assert_array_equal([result["a"], result["b"][0]], [X + 1, X])
        assert_placed(result["a"], rows)
        assert_placed(result["b"][0], columns)


def test_partition_specs_refer_to_the_current_mesh(mesh, xla):
    f = tracefn.function(lambda x: x + 1, in_shardings=P("data"), out_shardings=P(None, "data"))
    with jax.set_mesh(mesh):
        result = f(X)
    assert_array_equal(result, X + 1)
    assert_placed(result, on(mesh, None, "data"))


def test_shardings_that_do_not_fit_name_the_option(xla):
    rows = on(mesh_of(), "data")
    with pytest.raises(ValueError, match=r"`in_shardings` does not fit.*2 entries"):
        tracefn.function(lambda x: x, in_shardings=(rows, rows))(X)
    with pytest.raises(ValueError, match="`out_shardings` does not fit"):
        tracefn.function(lambda x: x, out_shardings=[rows, rows])(X)
    with pytest.raises(ValueError, match=r"divi"):
        tracefn.function(lambda x: x + 1, in_shardings=rows)(X[:3])


def test_functions_that_differ_only_in_out_shardings_share_no_executable():
    for sharding in (on(mesh_of(), "data"), on(mesh_of(), None, "data")):
        assert_placed(tracefn.function(lambda x: x + 1, out_shardings=sharding)(X), sharding)


def test_a_general_trace_takes_sharded_arguments_of_any_length(mesh, xla):
    f = tracefn.function(lambda x: x - x.mean(axis=0), reduce_retracing=True, pad=True)
    for rows in (4, 8, 12):
        x = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
        result = f(jax.device_put(x, on(mesh, "data")))
        assert_allclose(result, x - x.mean(axis=0), rtol=1e-6, atol=1e-5)
        assert_placed(result, on(mesh, "data"))


def test_a_body_can_use_shard_map(mesh, xla):
    total = jax.shard_map(
        lambda x: jax.lax.psum(x.sum(), "data"), mesh=mesh, in_specs=P("data"), out_specs=P()
    )
    assert tracefn.function(total)(jax.device_put(X, on(mesh, "data"))) == X.sum()


def test_a_new_sharding_is_named_as_the_cause(mesh):
    f = tracefn.function(lambda x: x + 1)
    f(jax.device_put(X, on(mesh, "data")))
    before = len(f.events)
    assert_placed(f(jax.device_put(X, on(mesh, None, "data"))), on(mesh, None, "data"))
    (cause,) = f.events[before].causes
    assert (cause.kind, cause.path) == ("sharding", "x")
    assert "None" in cause.after and "None" not in cause.before.split("data")[0]
    # Only on an explicit mesh is the sharding part of the type that the body sees.
    assert (f.tracing_count, f.compile_count) == (2 if mesh.explicit_axes else 1, 2)


def test_a_sharded_variable_updates_each_shard_and_keeps_its_sharding(mesh, xla):
    v = tracefn.Variable(jax.device_put(np.arange(4), on(mesh, "data")))
    captured = tracefn.function(lambda: v.assign_add(5))
    passed = tracefn.function(lambda variable: variable.assign_add(5))
    reset = tracefn.function(lambda: v.assign(jnp.arange(4)))
    for _ in range(2):
        for call, start in ((captured, 5), (lambda: passed(v), 10), (reset, 0)):
            call()
            assert_placed(v.read_value(), on(mesh, "data"))
            shards = [shard.data.tolist() for shard in v.read_value().addressable_shards]
            assert shards == [[start + device] for device in range(4)]
    assert (captured.tracing_count, passed.tracing_count) == (1, 1)


def test_host_and_uncommitted_inputs_move_to_a_variables_device(xla):
    device = jax.devices("cpu")[1]
    v = tracefn.Variable(jax.device_put(X, device))
    result = tracefn.function(lambda a, b: v + a + b)(X, jnp.asarray(X))
    assert_array_equal(result, 3 * X)
    assert result.devices() == {device}


def test_variables_committed_to_different_devices_are_named(xla):
    first, second = (
        tracefn.Variable(jax.device_put(X, device), name=name)
        for name, device in zip(("first", "second"), jax.devices("cpu"), strict=False)
    )
    with pytest.raises(ValueError, match=r"`first` on .*`second` on"):
        tracefn.function(lambda: first.assign(first + second))()
    assert_array_equal(first.numpy(), X)


def test_a_data_parallel_step_on_four_devices_matches_one_device(mesh, xla, on_one_device):
    with jax.set_mesh(mesh) if mesh.explicit_axes else contextlib.nullcontext():
        step, variables, losses = training.train(
            lambda w: jax.device_put(w, on(mesh)), lambda x: jax.device_put(x, on(mesh, "data"))
        )
    assert_trained_alike([variable.numpy() for variable in variables], losses, on_one_device)
    assert (step.tracing_count, step.compile_count) == (1, int(xla))
    for variable in variables:
        assert_placed(variable.read_value(), on(mesh))


def test_in_shardings_alone_make_a_step_data_parallel(xla, on_one_device):
    step, variables, losses = training.train(
        np.asarray, np.asarray, in_shardings=on(mesh_of(), "data")
    )
    assert_trained_alike([variable.numpy() for variable in variables], losses, on_one_device)
    assert "all-reduce" in step.concrete_functions[0].lower().compile().as_text()


def test_a_step_saved_from_sharded_variables_runs_on_one_device(tmp_path, on_one_device):
    mesh = mesh_of()
    step, _, _ = training.train(
        lambda w: jax.device_put(w, on(mesh)), lambda x: jax.device_put(x, on(mesh, "data"))
    )
    tracefn.save(step, tmp_path / "step")
    x, y = (jax.device_put(array, jax.devices("cpu")[0]) for array in training.problem()[1][0])
    expected = training.loss(on_one_device[0], x, y)
    assert_allclose(tracefn.load(tmp_path / "step")(x, y), expected, rtol=1e-4)


def test_a_data_parallel_step_across_two_processes_matches_one_device(on_one_device):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, training.__file__, str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen([*command, n], **pipes)) for n in "01"]
        for worker in workers:
            stack.callback(worker.kill)
        outputs = [worker.communicate(timeout=180) for worker in workers]
    for process, (worker, (printed, errors)) in enumerate(zip(workers, outputs, strict=True)):
        assert worker.returncode == 0, errors
        report = json.loads(printed.splitlines()[-1])
        assert report["devices"] == [2, 4]
        for run in (report["xla"], report["op_by_op"]):
            assert_trained_alike(run["weights"], run["losses"], on_one_device)
            assert run["traces"] == 1
        assert report["sums"] == [26, 46]
        assert report["own_shards"] == [10 + 2 * process, 11 + 2 * process]
        assert "i32[4]" in report["repr"]
