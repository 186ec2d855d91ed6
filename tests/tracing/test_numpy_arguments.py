"""An argument that a call would treat otherwise than Python does reaches the caller, or raises."""

import collections
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from guards.worlds import world
from support import f32


@pytest.mark.parametrize("wrap", [tracefn.function, tracefn.jit])
@pytest.mark.parametrize(
    ("small", "large"),
    [
        (np.array([1, 7]), np.array([5_000_000_123, 7])),
        (np.array([1, 7]), np.array([7, -(2**31) - 1])),
        (np.int64(3), np.int64(2**31)),
        (np.array([1], np.uint64), np.array([2**32], np.uint64)),
    ],
)
def test_an_int_that_does_not_fit_raises_also_on_a_cached_call(wrap, small, large, xla):
    f = wrap(lambda batch: batch["ids"] % 1000)
    for _ in range(3):
        np.testing.assert_array_equal(f({"ids": small}), small % 1000)
    with pytest.raises(OverflowError, match=r"`batch\['ids'\]` holds .*jax_enable_x64"):
        f({"ids": large})


def test_an_int_that_is_only_handed_back_may_be_large():
    ids = np.array([2**40])
    assert tracefn.function(lambda x, ids: (x + 1, ids))(f32(1), ids)[1] is ids


EDITS = [
    "w -= 1",
    "w *= w",
    "part = w[:1]; part += 1",
    "part = w.reshape(-1, 1).T; part += 1",
    "part = w.reshape([2, 1]); part += 1",
    "first, second = w.reshape(2, 1); first += second",
    "helper(w)",
    "tracefn.function(helper)(w)",
    "[helper(p) for p in [w]]",
]


@pytest.mark.parametrize("autograph", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_raises_for_numpy_alone(edit, autograph):
    body = world(f"import tracefn\ndef helper(a): a += 1\ndef body(w):\n {edit}\n return w.sum()")
    f = tracefn.function(body["body"], autograph=autograph)
    for _ in range(3):
        assert f(jnp.ones(2)) == body["body"](jnp.ones(2))
    with pytest.raises(ValueError, match="edits its argument `w` in place"):
        f(np.ones(2, "f"))


@pytest.mark.parametrize(
    "edit",
    ["w = w + 1; w += 1", "v = w[0]; v += 1", "v = w[np.array([0])]; v += 1", "n = 1; n += w"],
)
def test_an_edit_of_a_copy_is_none(edit):
    body = world(f"def body(w):\n {edit}\n return w.sum()")["body"]
    assert tracefn.function(body)(np.ones(2, "f")) == body(np.ones(2, "f"))


@pytest.mark.parametrize("number", [1.0, 1, np.float64(1)])
def test_a_number_that_is_converted_to_a_spec_may_be_added_to(number):
    def body(x):
        x += 1
        return x

    f = tracefn.function(body, input_signature=[tracefn.ArraySpec(())])
    assert [f(number), f(number), f.get_concrete_function()(number)] == [2, 2, 2]
    with pytest.raises(ValueError, match="edits its argument `x` in place"):
        f(np.array(1.0))


def test_a_spec_does_not_drop_a_mask():
    f = tracefn.function(lambda x: x.sum(), input_signature=[tracefn.ArraySpec((2,))])
    for _ in range(2):
        with pytest.raises(TypeError, match="no masked arrays"):
            f(np.ma.array([1.0, 2.0], mask=[False, True]))
        assert f(np.array([1.0, 2.0])) == 3


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        (dict, "d['b'] = d.pop('b') + 1"),
        (collections.OrderedDict, "d.move_to_end(next(iter(d)))"),
        (collections.OrderedDict, "d.move_to_end('c', last=False)"),
    ],
)
def test_keys_that_are_moved_are_moved_for_the_caller(kind, edit):
    body = world(f"def body(d):\n {edit}\n return d")["body"]
    f = tracefn.function(body)
    ours, pythons = (kind(b=f32(1), a=f32(2), c=f32(3)) for _ in range(2))
    for _ in range(5):
        assert list(f(ours).items()) == list(body(pythons).items()) == list(ours.items())


@dataclasses.dataclass
class State:
    weights: dict
    history: list
    loss: object


def test_containers_that_are_changed_and_returned_are_changed_for_the_caller(xla):
    def update(state, g):
        state.weights["w"] = state.weights["w"] - g
        state.weights.pop("old", None)
        state.history[0] = state.loss
        state.loss = state.loss * g
        return state

    f = tracefn.function(update)
    ours, pythons = (State({"w": f32(1), "old": f32(0)}, [f32(0)], f32(2)) for _ in range(2))
    weights = ours.weights
    for _ in range(4):
        assert f(ours, f32(0.5)) == update(pythons, f32(0.5)) == ours
    assert ours.weights is weights


def test_an_edit_to_the_rows_of_a_converted_loop_raises():
    body = world("def body(a):\n for row in a:\n  row += 1\n return a")["body"]
    with pytest.raises(ValueError, match="edits its argument `a`"):
        tracefn.function(body)(np.ones((5, 2), np.float32))
    assert tracefn.function(body)(jnp.ones((5, 2))).sum() == 10
