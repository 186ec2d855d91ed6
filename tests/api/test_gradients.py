"""Gradients with respect to Variables."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import tracefn
from support import assert_close, f32
from tracefn import Variable, function, grad, value_and_grad


@pytest.fixture(params=["outside", "inside"])
def run(request, xla):
    """Calls a function of no arguments, plainly or as a Function."""
    return (lambda fn: fn) if request.param == "outside" else function


def test_reaches_passed_and_captured_variables_in_order(run):
    a, b, unused = Variable(3.0), Variable(2.0), Variable([1.0])
    loss = function(lambda passed: passed + b**2)
    assert run(lambda: grad(loss, wrt=[b, a])(a))() == [4, 1]
    both = run(lambda: value_and_grad(loss, wrt={"a": a, "unused": unused})(a))()
    assert_close(both, (f32(7), {"a": f32(1), "unused": f32([0])}))


def test_finds_variables_in_nested_functions_cached_or_not(run):
    v = Variable(3.0)
    nothing, inner = function(lambda: None), function(lambda: v * v)
    middle = function(lambda: (nothing(), inner())[1])
    for caller in (inner, middle, middle):
        assert run(grad(caller, wrt=v))() == 6


def test_writes_happen_once_per_call(run):
    v = Variable([1.0, 2.0])
    add_two = function(lambda: v.assign_add(2))

    @function
    def body():
        v.assign_add(1)
        add_two()
        return v

    def loss():
        result = body()
        return result.sum(), result

    step = run(grad(loss, wrt=v, has_aux=True))
    assert_close(step(), (f32([1, 1]), f32([4, 5])))
    assert_close(step(), (f32([1, 1]), f32([7, 8])))


def test_crosses_loops_branches_and_checkpoints(run):
    w, count = Variable(2.0), Variable(0)

    def step(x, _):
        count.assign_add(1)
        return lax.cond(x > 0, jax.checkpoint(lambda: x * w), lambda: x), None

    assert run(grad(lambda: lax.scan(step, 1.0, length=3)[0], wrt=w))() == 12
    assert count.numpy() == 3


def test_works_to_third_order(run):
    v = Variable(2.0)
    derivative = function(lambda: v**4)
    for expected in (32, 48, 48):
        derivative = grad(derivative, wrt=v)
        assert run(derivative)() == expected


@pytest.mark.parametrize(("base", "expected"), [(1, 120), (2, 240)])
def test_crosses_recursion(base, expected, xla):
    @function
    def f(n, x):
        return base * x if n == 0 else f(n - 1, x * n)

    v = Variable(1.0)
    assert jax.grad(f, 1)(5, f32(1)) == grad(lambda: f(5, v), wrt=v)() == expected


def test_the_variables_may_be_created_by_the_function(run):
    weights = []

    def loss(x):
        if not weights:
            weights.append(Variable(lambda: jnp.full((), 3.0)))
        return x * weights[0] ** 2

    assert run(lambda: grad(loss, wrt=lambda: weights)(f32(2)))() == [12]
    assert weights[0].numpy() == 3


def test_a_helper_is_not_stale_and_a_failed_check_writes_nothing():
    v, scale = Variable(1.0), 2.0
    helper = jax.jit(lambda x: x * scale)

    def loss(limit):
        tracefn.check(v.assign_add(1) < limit, "too large")
        return helper(v)

    assert grad(loss, wrt=v)(9) == 2
    scale = 5.0
    assert grad(loss, wrt=v)(9) == 5
    with pytest.raises(tracefn.CheckError, match="too large"):
        grad(loss, wrt=v)(0)
    assert v.numpy() == 3


def test_bad_input_is_named():
    v = Variable([1.0])
    with pytest.raises(TypeError, match=r"`wrt\[0\]` is f32\[\], not a Variable"):
        grad(lambda: 0.0, wrt=[f32(1)])
    with pytest.raises(TypeError, match="Variable `n` of int32"):
        grad(lambda: 0.0, wrt=Variable(1, name="n"))
    with pytest.raises(TypeError, match=r"needs a scalar.*f32\[1\]"):
        grad(lambda: v * 2, wrt=v)()
    with pytest.raises(TypeError, match="must return a pair"):
        grad(lambda: v.sum(), wrt=v, has_aux=True)()


def test_a_container_of_variables_may_be_callable():
    @dataclasses.dataclass
    class Linear:
        w: Variable

        def __call__(self, x):
            return self.w * x

    model = Linear(Variable(2.0))
    assert grad(model, wrt=model)(f32(3)) == Linear(3)
