"""A Python number that is known only at run time keeps Python's value, or the call raises."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from autograph.programs import define
from support import assert_close, f32, ones, storms_expected


def simulate(x):
    t = 0.0
    while t < 1.0 and x.sum() > 0:
        t += 0.1
        x = x * 1.5
    return x


@pytest.mark.parametrize(
    "transform",
    [lambda f: f, jax.jit, jax.jacfwd, lambda f: lambda x: jax.vmap(f)(jnp.stack([x, -x]))[0]],
)
def test_a_loop_takes_pythons_iterations(transform, xla):
    assert_close(transform(tracefn.function(simulate))(f32(1)), 1.5**11)


def test_a_saved_loop_and_a_padded_one_do_too(tmp_path):
    f = tracefn.function(simulate, pad=True)
    assert_close([f(ones(size))[0] for size in (3, 5, 6)], [f32(1.5**11)] * 3)
    tracefn.save(f, tmp_path / "f")
    assert_close(tracefn.load(tmp_path / "f")(ones(3))[0], 1.5**11)


def test_a_loop_with_a_limit_has_pythons_gradient(xla):
    def f(x):
        t = 0
        for _ in range(50):
            t += 0.1
            x = x * (1 + t)
            if t >= 1.0 or x > 1e6:
                break
        return x

    assert_close(jax.grad(tracefn.function(f))(f32(1)), f(1.0))


@pytest.mark.parametrize(
    "test",
    [
        "t + 0.2 == 0.30000000000000004",
        "0.3 < t * 3 < 0.31",
        "(t + 1e9) - 1e9 > 0.09",
        "1.0 // t == 9",
        "1.0 % t > 0.05",
        "divmod(1.0, t)[0] == 9",
        "abs(-t) == 0.1",
        "max(t, 0.1 + 1e-12) > 0.1",
        "sum([t, t, t]) > 0.3",
        "round(t * 25 + 1e-12) == 3",
        "n * 0.1 > 0.3",
        "n / 10 == 0.3",
        "1 - 0.999999999**n > 0",
        "t * 1e300 < 1e300",
        "n < 2**40",
        "0.1 * (n > 2) * 3 > 0.3",
        "(n > 2) + (t < 1) == 2",
        "-((n > 2) & (t < 1)) == -1",
        "(0.1 if x > 0 else n) * 3 > 0.3",
        "(n * 2**23 + 1 if x > 0 else 0.5) % 2 == 1",
        "max(t, 0) * 3 > 0.3",
        "min(n, 0.1) * 3 > 0.3",
        "min(1e999, n + 2**24) - 2**24 == 3",
        "round(t + 1e-10, 12) == 0.1000000001",
        "round(t * 3, 15) == 0.3 != round(t * 3, 17)",
        "round(t * 1e-60, 22) == 0 and (1 if t * 1e-60 else 0) == 1",
        "t * np.int64(3) > 0.3",
    ],
)
def test_arithmetic_has_all_of_pythons_bits(test, xla):
    source = f"def f(x):\n    t, n = (0.1, 3) if x > 0 else (0.7, 4)\n    return x * ({test})\n"
    f = define(source, np=np)
    assert tracefn.function(f)(f32(1)) == f(1.0) == 1


@pytest.mark.parametrize(
    ("expression", "error", "problem"),
    [
        ("x / (1 / (t - 0.5))", tracefn.CheckError, "divides by zero"),
        ("t / (n - 1)", tracefn.CheckError, "divides by zero"),
        ("round(t * 1e10)", tracefn.CheckError, "does not fit in int32"),
        ("round(n * 10**5) * 10**5", tracefn.CheckError, "does not fit in int32"),
        ("x * 0.5 ** (-2000 * n)", tracefn.CheckError, "too large"),
        ("x * (8 >> -n)", tracefn.CheckError, "negative count.*Test the count"),
        ("(2**30 * n + (n > 0)) * 4", tracefn.CheckError, "does not fit"),
        ("round(t, -1)", TypeError, "0 to 22 places"),
        ("{'a1': x}.get(f'a{n}', 0)", TypeError, "makes text"),
        ("len(str(t))", TypeError, "makes text"),
        ("len('%s' % n)", TypeError, "makes text"),
        ("len('{}'.format([n]))", TypeError, "makes text"),
        ("1e-9 if x > 0 else x.astype('float16')", TypeError, "one shape and dtype"),
        ("1e300 if x > 0 else x", TypeError, "one shape and dtype"),
        ("(0 if x > 0 else x.astype('uint8')) - 1", tracefn.CheckError, "does not fit in uint8"),
    ],
)
def test_what_would_differ_raises(expression, error, problem):
    f = define(f"def f(x):\n    t, n = (0.5, 1) if x > 0 else (0.7, 2)\n    return {expression}\n")
    with pytest.raises(error, match=problem):
        tracefn.function(f)(f32(1))


def test_a_sum_adds_each_item_before_it_takes_the_next():
    def refilled():
        buffer = np.zeros(2)
        for value in range(3):
            buffer[:] = value
            yield buffer

    assert_close(tracefn.function(lambda x: x + sum(refilled()))(f32(1)), f32([4, 4]))


def test_a_number_may_still_be_printed(capsys):
    f = define(
        "def f(x):\n    n = 1 if x > 0 else 2\n    print(f'n is {n}')\n"
        "    assert x < 5, f'{n}'\n    return x * n\n"
    )
    assert tracefn.function(f)(f32(-1)) == -2
    assert "n is" in capsys.readouterr().out


@dataclasses.dataclass
class State:
    w: jax.Array
    n: int


@storms_expected
@pytest.mark.parametrize("step", [500_000_000, 0.1])
def test_a_field_that_is_no_count_stays_a_python_number(step):
    f, state, expected = tracefn.function(lambda s: State(s.w + 1, s.n + step)), State(f32(0), 0), 0
    for _ in range(6):
        state, expected = f(state), expected + step
    assert (repr(state.n), f.compile_count) == (repr(expected), 1)


def test_a_field_that_only_starts_like_a_count_raises_before_it_wraps():
    f, state = tracefn.function(lambda s: State(s.w, s.n * 1000 + 1)), State(np.float32(0), 0)
    for _ in range(4):
        state = f(state)
    assert state.n == 1_001_001_001
    with pytest.raises(tracefn.CheckError, match="does not fit"):
        f(state)
