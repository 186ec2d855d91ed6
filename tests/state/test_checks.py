"""Errors at run time, leaked values, cancellation and devices."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tracefn
from support import enable_x64, f32, i32, ones
from tracefn import CancellationToken, CancelledError, CheckError, Variable, check, function


def test_checks_run_on_every_call_in_order_and_do_not_stick(xla):
    @function
    def f(x):
        check(x > 0, "not {positive}")
        check(x > 1, "too small")

    for _ in range(2):
        f(f32(2))
        for value, message in ((0, "not {positive}"), (1, "too small")):
            with pytest.raises(CheckError, match=message):
                f(f32(value))
    assert f.tracing_count == 1


def test_a_failure_names_the_line_and_the_enclosing_functions(xla):
    @function
    def inner(x):
        check(x > 0, "negative")

    @function
    def sibling(x):
        inner(x * x)

    @function
    def outer(x):
        sibling(x)
        lax.fori_loop(0, 2, lambda _, __: inner(x), None)

    with pytest.raises(CheckError) as caught:
        outer(f32(-1))
    message, line, functions = str(caught.value).splitlines()
    assert (message, functions) == ("negative", "  in outer → inner")
    assert line.endswith('(`check(x > 0, "negative")`)')


def test_an_untaken_branch_does_not_fail_and_a_failure_ends_a_loop(xla):
    @function
    def f(x):
        lax.cond(x > 0, lambda: check(x > 5, "small"), lambda: None)
        lax.while_loop(lambda n: x == 0, lambda n: (check(n < 3, "endless"), n + 1)[1], 0)

    f(f32(-1))
    jax.vmap(f)(f32([-1, 6]))
    for value, message in ((1, "small"), (0, "endless")):
        with pytest.raises(CheckError, match=message):
            f(f32(value))


def test_checks_work_outside_functions_and_under_transformations(xla):
    def body(x):
        check(x > 0, "negative")
        return x * x

    f = function(body)
    assert jax.grad(f)(f32(2)) == jax.jit(f)(f32(2)) == function(jax.grad(body))(f32(2)) == 4
    for call in (body, jax.grad(f), function(jax.grad(f))):
        with pytest.raises(CheckError, match="negative"):
            call(f32(-1))
    for call in (jax.vmap(f), function(jax.vmap(f))):
        with pytest.raises(CheckError, match="negative"):
            call(f32([1, -1]))
    with pytest.raises(Exception, match="negative"):
        jax.block_until_ready(jax.jit(f)(f32(-1)))


@pytest.mark.parametrize("size", [1, 50_000])
def test_a_failed_call_leaves_every_variable_as_it_was(size, xla):
    v = Variable(ones(size))
    scalar = jax.ShapeDtypeStruct((), "float32")

    def host(x):
        return np.float32(1 / float(x - 7))

    @function
    def f(x):
        v.assign_add(1)
        check(x > 0)
        return jax.pure_callback(host, scalar, x)

    f(f32(1)), f(f32(1))
    with pytest.raises(CheckError):
        f(f32(-1))
    with pytest.raises(Exception, match="division by zero"):
        f(f32(7))
    f(f32(1))
    assert set(v.numpy()) == {4}


def test_a_callback_of_the_wrong_dtype_names_the_function(xla):
    scalar = jax.ShapeDtypeStruct((), "float32")

    @function
    def asks_the_host(x):
        return lax.cond(x > 0, lambda: jax.pure_callback(lambda: np.int32(1), scalar), lambda: x)

    assert asks_the_host(f32(-1)) == -1
    with pytest.raises(Exception, match=r"`asks_the_host` failed.*dtype"):
        asks_the_host(f32(1))


def test_a_traced_value_cannot_be_used_under_init_scope():
    @function
    def f(x):
        doubled = x * 2
        with tracefn.init_scope():
            return doubled + 1

    with pytest.raises(TypeError, match=r"made at line \d+ \(`doubled = x \* 2`\)"):
        f(f32(1))


def test_a_leaked_value_names_where_it_was_made(xla):
    leaked = []

    @jax.jit
    def leaks(x):
        leaked.append(jnp.sin(x))

    leaks(f32(1))
    for use in (function(lambda x: x + leaked[0]), lambda x: function(lambda y: y + 1)(leaked[0])):
        with pytest.raises(
            TypeError, match=r"made at line \d+ \(`leaked.append.*Return it"
        ) as caught:
            use(f32(1))
        assert __file__ not in str(caught.value)


def test_a_cancelled_token_stops_a_call_before_it_runs(xla):
    v, token = Variable(0), CancellationToken()
    bound = token.bind(function(lambda n: v.assign_add(n)))
    assert bound(i32(1)) == 1
    token.cancel(), token.cancel()
    with pytest.raises(CancelledError):
        bound(i32(1))
    assert v.numpy() == 1


def test_a_bound_call_keeps_the_callers_settings():
    f = CancellationToken().bind(function(lambda x: x / 3))
    with enable_x64():
        assert f(np.float64(1)) == 1 / 3


def test_cancelling_releases_a_caller_blocked_in_a_callback(xla):
    v, token = Variable(0.0), CancellationToken()
    entered, release = threading.Event(), threading.Event()

    def block():
        entered.set()
        release.wait(60)
        return np.float32(1)

    f = function(lambda: v.assign(jax.pure_callback(block, jax.ShapeDtypeStruct((), "float32"))))
    threading.Thread(target=lambda: (entered.wait(60), token.cancel())).start()
    with pytest.raises(CancelledError):
        token.bind(f)()
    release.set()
    for thread in threading.enumerate():
        if thread.name == "tracefn call":
            thread.join(60)
    assert v.numpy() == 0
