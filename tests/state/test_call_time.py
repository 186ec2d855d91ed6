"""Captures that are evaluated on every call."""

import jax
import pytest
from jax import lax
from jax.experimental.sparse import BCOO

import tracefn
from support import f32, i32, ones
from tracefn import ArraySpec, RaggedArray, RaggedSpec, SparseSpec, Variable, function
from tracefn import capture_call_time_value as capture

SCALAR = ArraySpec([])


@pytest.mark.parametrize("signature", [None, [SCALAR]])
def test_new_values_never_retrace_also_from_nested_functions_and_loops(signature, xla):
    rate, evaluations = 1.0, []

    def current():
        evaluations.append(rate)
        return rate

    inner = function(lambda x: x * capture(current, SCALAR))
    outer = function(
        lambda x: lax.fori_loop(0, 2, lambda _, y: inner(y), x), input_signature=signature
    )
    results = []
    for value in (2, 3.0, f32(4)):
        rate = value
        results.append(outer(f32(1)))
    assert (results, evaluations) == ([4, 9, 16], [2, 3, 4])
    assert outer.tracing_count == inner.tracing_count == 1


def test_what_only_the_callable_reads_is_not_guarded():
    class Trainer:
        rate, scale = 1.0, 1.0

        @function
        def step(self, x):
            return x * capture(lambda: self.rate, SCALAR) * (lambda: self.scale)()

    trainer = Trainer()
    trainer.step(f32(1))
    trainer.rate = 2.0
    assert (trainer.step(f32(1)), trainer.step.tracing_count) == (2, 1)
    trainer.scale = 3.0
    assert (trainer.step(f32(1)), trainer.step.tracing_count) == (6, 2)


def test_captures_with_one_key_share_the_first_callable(xla):
    f = function(lambda: capture(lambda: 2, SCALAR, "k") + capture(lambda: 1 / 0, SCALAR, "k"))
    assert f() == 4


def test_the_spec_may_be_a_nest_with_composites(xla):
    spec = {"r": RaggedSpec([2, None]), "s": (SparseSpec([2]), SCALAR)}
    value = {"r": RaggedArray.from_rows([[1.0], []]), "s": (BCOO.fromdense(f32([0, 2])), 4)}

    @function
    def f():
        got = capture(lambda: value, spec)
        return got["r"].values.sum() + got["s"][0].todense().sum() + got["s"][1]

    assert [f(), f()] == [7, 7]
    value = value | {"r": RaggedArray.from_rows([[1.0], [10.0]])}
    assert f() == 17


def test_a_wrong_value_raises_at_call_time(xla):
    value = [1.0]
    f = function(lambda: capture(lambda: value, [SCALAR])[0])
    assert [f(), f()] == [1, 1]
    for wrong, error in (([i32(1)], TypeError), ([ones(2)], TypeError), ((1.0,), ValueError)):
        value = wrong
        with pytest.raises(error, match=r"expected .* but received"):
            f()


def test_plain_jit_cannot_freeze_one():
    with pytest.raises(TypeError, match="captured at call time"):
        jax.jit(function(lambda: capture(lambda: 1.0, SCALAR)))()


def test_a_capture_can_be_replaced_without_retracing(xla):
    a, b, c, flag = f32(1), f32(2), f32(3), jax.device_put(True)
    f = function(lambda: lax.cond(flag, lambda: a + b + c, lambda: -a))
    concrete = f.get_concrete_function()
    caller = function(lambda: concrete())
    now = {"b": 4, "flag": True}
    assert [concrete(), concrete(), caller()] == [6, 6, 6]
    concrete.replace_capture(b, lambda: now["b"], SCALAR)
    concrete.replace_capture(flag, lambda: now["flag"], ArraySpec([], bool))
    assert [concrete(), caller()] == [8, 8]
    now["flag"] = False
    assert [concrete(), caller(), f.tracing_count] == [-1, -1, 1]
    assert f() == 6  # The Function still gives the plain answer.
    with pytest.raises(ValueError, match=r"f32\[\], which does not fit the spec i32\[\]"):
        concrete.replace_capture(a, lambda: 1, ArraySpec([], "int32"))
    with pytest.raises(ValueError, match="not among"):
        concrete.replace_capture(f32(1), lambda: 1, SCALAR)


def test_all_captures_can_be_rebound_by_position(xla):
    a, v = f32(1), Variable(2.0)
    concrete = function(lambda: 10 * a + v).get_concrete_function()
    values = iter([5, 6])
    concrete.set_captures([lambda: next(values), f32(7)])
    assert [concrete(), concrete()] == [57, 67]
    for wrong in ([a], [a, ones(2)]):
        with pytest.raises(ValueError, match=r"2 captures|expected f32\[\]"):
            concrete.set_captures(wrong)


def test_outside_a_trace_it_is_just_evaluated():
    with tracefn.run_eagerly():
        assert function(lambda: capture(lambda: 2, SCALAR) + 1)() == 3
