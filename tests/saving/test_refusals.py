"""What cannot be saved is named when saving, and an earlier file stays as it was."""

import dataclasses
import enum
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tracefn
from support import model_library

X = np.ones(4, np.float32)


@pytest.fixture
def refusal(path):
    def message(x, error=ValueError):
        path.write_bytes(b"earlier")
        with pytest.raises(error) as caught:
            tracefn.save(x, path)
        assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"earlier")
        return str(caught.value)

    return message


def traced(body, *args):
    function = tracefn.function(body)
    function.get_concrete_function(*args)
    return function


def test_host_callbacks_are_refused_by_line(refusal):
    def logged(x):
        jax.debug.print("{}", x)
        return x

    message = refusal(traced(logged, X))
    assert "`logged(x: f32[4])` cannot be saved" in message
    assert 'jax.debug.print("{}", x)' in message
    assert "`pure_callback`" in refusal(traced(lambda x: jax.pure_callback(np.sin, x, x), X))


def test_a_call_time_capture_is_refused(refusal):
    def rate():
        return 0.5

    f = traced(lambda: tracefn.capture_call_time_value(rate, tracefn.ArraySpec(())))
    assert "call-time capture" in refusal(f)


def test_a_captured_ref_is_refused(refusal):
    ref = jax.new_ref(jnp.ones(4))
    assert "tracefn.Variable" in refusal(traced(lambda x: x + ref[...], X))


def test_objects_among_the_arguments_are_refused_by_path(refusal):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        w: jax.Array
        act: object = dataclasses.field(metadata={"static": True})

    def act(x):
        return -x

    f = traced(lambda x, options: options["act"](x), X, {"act": act})
    assert "argument `options['act']` is <function act>" in refusal(f)
    f = traced(lambda layer: layer.act(layer.w), Layer(X, act))
    assert "argument `layer` holds <function act>" in refusal(f)


def test_results_that_need_their_own_code_are_refused(refusal):
    Mode = enum.Enum("Mode", "A")
    assert "`result[1]` is <function len>" in refusal(traced(lambda x: (x, len), X))
    assert "enum" in refusal(traced(lambda x: {Mode.A: x}, X))


def test_updates_to_flax_variables_are_refused(refusal):
    nnx = model_library("flax.nnx")

    def count(counter):
        counter[...] += 1

    assert "Flax variable `counter`" in refusal(traced(count, nnx.Variable(jnp.zeros(()))))


def test_a_body_that_places_values_on_a_mesh_is_refused(refusal):
    mesh = Mesh(jax.devices("cpu")[:4], ("data",))
    rows = NamedSharding(mesh, PartitionSpec("data"))
    assert "mesh" in refusal(traced(lambda x: jax.lax.with_sharding_constraint(x, rows), X))
    with jax.set_mesh(mesh):
        f = traced(lambda x: x + 1, X)
    assert "traced on a mesh" in refusal(f)


def test_a_function_with_no_traces_is_refused(refusal):
    assert "has no traces" in refusal(tracefn.function(lambda x: x))


def test_other_things_than_functions_are_refused(refusal):
    f = traced(lambda x: x, X)
    assert "Wrap it in `tracefn.function`" in refusal(jax.jit(jnp.sin), TypeError)
    assert "`x['weights']` is f32[4]" in refusal({"f": f, "weights": X}, TypeError)
    assert "strings, not 0" in refusal({0: f}, TypeError)


def test_saving_inside_a_trace_is_refused(path):
    f = traced(lambda x: x, X)
    with pytest.raises(RuntimeError, match="inside a trace"):
        tracefn.function(lambda: tracefn.save(f, path))()


def test_a_bad_path_is_named(path):
    f = traced(lambda x: x, X)
    with pytest.raises(TypeError, match=r"save\(x, path\)` needs the path"):
        tracefn.save(path, f)
    with pytest.raises(FileNotFoundError, match="missing"):
        tracefn.save(f, path.parent / "missing" / "f")
    with pytest.raises(FileNotFoundError, match=path.name):
        tracefn.load(path)
