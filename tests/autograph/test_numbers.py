"""Python's numbers are wider than the JAX scalars that a run-time branch or loop carries."""

import array
import math
import queue

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tracefn
from autograph.programs import define
from support import enable_x64

N = np.int32(3)


def count_up(n, start, step):
    total = start()
    while n > 0:
        total, n = total + step, n - 1
    return total


@pytest.mark.parametrize("start", [2**40, -(2**31) - 1, np.int64(2**40), np.array([1, 2**40])])
def test_a_start_that_does_not_fit_is_refused(start):
    with pytest.raises(OverflowError, match=r"`total`.*while n > 0.*\d{10} does not fit in int32"):
        tracefn.function(count_up)(N, lambda: start, 1)


def test_a_step_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match=r"`total`.* 2147483648 does not fit in int32"):
        tracefn.function(count_up)(N, lambda: 0, 2**31)


def test_an_operand_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match=r"2147483648|overflow"):
        tracefn.function(lambda n: (1 if n > 0 else 2) + 2**31)(N)


def test_an_int_must_fit_in_the_dtype_of_the_other_branch():
    with pytest.raises(OverflowError, match="300 does not fit in uint8"):
        tracefn.function(lambda n: 300 if n > 0 else n)(np.uint8(1))


def test_64_bits_hold_it():
    with enable_x64(True):
        assert tracefn.function(count_up)(N, lambda: 2**40, 2**31) == 2**40 + 3 * 2**31


def test_an_index_that_would_outgrow_its_array_stays_a_python_int():
    def f(n):
        total = 0
        for index, item in enumerate(jnp.arange(4) + n, 2**31 - 2):
            total += (index > 0) * item
        return total

    assert tracefn.function(f)(N) == f(N)


@pytest.mark.parametrize(
    "factor",
    [lambda i: (1 - (1 - 1e-9) ** (i + 1)) * 1e9, lambda i: (i * 0.1 + 1e8) - 1e8],
    ids=["power", "sum"],
)
def test_floats_made_from_an_index_have_pythons_precision(factor):
    def f(n):
        total = 0.0
        for index, item in enumerate(jnp.arange(4.0) + n):
            total += item * factor(index)
        return total

    np.testing.assert_allclose(tracefn.function(f)(N), f(N), rtol=1e-6)


def test_scaling_by_an_index_keeps_the_scan(primitives):
    def f(n):
        mean, count = 0, 0
        for index, item in enumerate(jnp.arange(9.0) + n):
            mean += (item - mean) * (1 / (index + 1))
            count += item > 4
        return mean, count

    assert "scan" in primitives(f, N)


def test_a_count_that_is_summed_past_32_bits_stays_a_python_int():
    def f(n):
        total, a, b = 0, 2**29, 2**29
        for item in jnp.arange(5) + n:
            a, b = b, a + b
            total += item * (a > 0)
        return total

    assert tracefn.function(f)(N) == f(N)


def test_a_sum_of_python_bools_counts_them_whatever_holds_them():
    def added(first, second):
        return first + second

    def added_in_place(first, second):
        first += second
        return first

    for add in (added, added_in_place):
        assert tracefn.function(lambda n, add: add(not n - N, not n - N))(N, add) == 2


def halvings(x):
    n = 0
    while x > 1:
        x, n = x / 2, n + 1
    return n


class Tally:
    def __init__(self):
        self.n = 1


EXACT = [
    "2**-n", "n**-1", "pow(2, -n)", "3**n", "1 << n", "n * 1000 * 1000", "7 // n", "-7 % n",
    "1 / n", "abs(-n) - 4", "~n", "divmod(n, 2)[1]", "sum([n, n, 1])", "(n * 110351 + 1234) % 1000",
]  # fmt: skip
REFUSED = [
    ("1000**n * 1000", "does not fit"),
    ("n << 30", "does not fit"),
    ("n + (2**31 - 2)", "does not fit"),
    ("-(2**31 - 2) - n", "does not fit"),
    ("(n * 10**5) * (n * 10**5)", "does not fit"),
    ("math.prod([n, 2**30])", "does not fit"),
    ("scaled(n * 1000)", "does not fit"),
    ("n * np.int64(2**40)", "does not fit"),
    ("2 ** (1 - n)", "negative power"),
    ("1 >> (1 - n)", "negative count"),
    ("1 // (n - 3)", "divides by zero"),
    ("1.5 / (n - 3)", "divides by zero"),
]


def scaled(n):
    return n * 10**6


def with_count(expression):
    source = f"def f(x):\n    n = halvings(x)\n    return {expression}\n"
    return define(source, halvings=halvings, scaled=scaled, math=math, np=np)


@pytest.mark.parametrize("expression", EXACT)
def test_arithmetic_on_a_run_time_int_is_pythons(expression, agrees):
    agrees(with_count(expression), (8.0,), (100.0,))


@pytest.mark.parametrize(("expression", "problem"), REFUSED)
def test_where_it_would_not_be_the_call_raises_with_the_line(expression, problem, function):
    with pytest.raises((tracefn.CheckError, OverflowError), match=problem) as caught:
        function(with_count(expression))(np.float32(8))
    assert "return" in str(caught.value)


def test_an_int_that_grows_in_a_loop_is_checked_on_every_iteration():
    def f(iterations):
        tally, table = Tally(), {"n": 1}
        for _ in range(iterations):
            tally.n *= 1000
            table["n"] += 10**9
        return tally.n, table["n"]

    traced = tracefn.function(f)
    assert traced(np.int32(2)) == f(2)
    with pytest.raises(tracefn.CheckError, match=r'(?s)does not fit in int32.*table\["n"\] \+='):
        traced(np.int32(3))


def test_a_path_that_is_not_taken_fails_no_check():
    def f(x):
        n = halvings(x)
        return 6 // n if n > 0 else -1

    rows = np.float32([1, 4, 8])
    assert tracefn.function(lambda rows: jax.vmap(f)(rows))(rows).tolist() == [-1, 3, 2]


def test_an_int_that_an_inner_function_returns_is_still_pythons():
    inner = tracefn.function(halvings)
    inner(np.float32(8))
    assert tracefn.function(lambda x: 2 ** -inner(x))(np.float32(8)) == 0.125


def test_a_count_that_outgrows_32_bits_raises():
    def f(x):
        n = 2**31 - 3
        while x > 1:
            x, n = x / 2, n + 1
        return n

    assert tracefn.function(f)(np.float32(4)) == 2**31 - 1
    with pytest.raises(tracefn.CheckError, match="does not fit"):
        tracefn.function(f)(np.float32(8))


def test_arrays_still_wrap_as_they_do_in_python(agrees):
    def f(n):
        digest = 7
        for _ in range(n):
            digest = digest * 1000003 + n
        return digest

    agrees(f, (9,))


@pytest.mark.parametrize("other", [np.uint8(1), np.int8(1), np.uint32(1)])
def test_an_int_does_not_take_on_a_narrower_type(other):
    def f(n):
        k = 100 if n > 0 else n
        return k * 2 - 300 // 2 - 100

    with pytest.raises(TypeError, match=r"the int 100 if .* is true, and [ui]\d+\[\].*astype"):
        tracefn.function(f)(other)


def test_without_a_function_jax_raises_for_the_check():
    f = jax.jit(tracefn.autograph.convert(with_count("3**n")))
    assert f(8.0) == with_count("3**n")(8.0)
    with pytest.raises((RuntimeError, ValueError), match="does not fit in int32"):
        f(2.0**30).block_until_ready()


@pytest.mark.parametrize(
    "term",
    [
        "(i + 10**8) * 60 % 7",
        "round(i * 0.35)",
        "jnp.floor(i * 0.35)",
        "2**i % 7",
        "2**-i",
        "(1 << i) % 1000",
        "inverse(i)",
        "len('%s' % i)",
        "(np.full(1, 1e9) * i + 1 - 1e9 * i)[0]",
        "ticket()",
        "pending.get()",
        "bump(frame)",
    ],
)
def test_a_loop_over_an_array_computes_what_it_does_under_jit(term):
    source = f"""
def f(xs):
    counts, frame = array.array("i", [0]), pd.DataFrame({{"a": [0.0]}})
    pending = queue.SimpleQueue()
    [pending.put(n) for n in range(len(xs))]
    def ticket():
        counts[0] += 1
        return counts[0]
    def inverse(i):
        try:
            return 1 / i
        except ZeroDivisionError:
            return 100
    def bump(frame):
        frame["a"] = frame["a"] + 1
        return frame["a"].sum()
    total = 0.0
    for i, x in enumerate(xs):
        total += x * ({term})
    return total
"""
    f = define(source, array=array, queue=queue, pd=pd, jnp=jnp, np=np)
    xs = np.ones(100 if "0.35" in term else 40, np.float32)
    np.testing.assert_allclose(tracefn.function(f)(xs), f(xs), rtol=1e-6)


def count_up_to(limit):
    n = 0
    while n < limit:
        n += 1
    return n


@pytest.mark.parametrize(
    "body",
    [
        lambda x: str(count_up_to(x)),
        lambda x: ",".join(map(str, [count_up_to(x)])),
        lambda x: isinstance(count_up_to(x), int),
    ],
)
def test_a_number_that_an_argument_carries_is_guarded_too(body):
    with pytest.raises(TypeError, match="Python number"):
        tracefn.function(body)(np.float32(3))


@pytest.mark.parametrize("places", [0, 1, 2, 7])
def test_round_gives_pythons_float(places, xla):
    rng = np.random.default_rng(0)
    halves = (rng.integers(-9999, 9999, 12) + 0.5) / 10**places
    values = [2.675, 0.125, 0.15, 2.5, 1e30, *halves.tolist()]

    def agreements(x):
        return [round(v if x > 0 else -v, places) == round(v, places) for v in values]

    assert all(tracefn.function(agreements)(np.float32(1)))


def test_a_carried_bool_is_inverted_as_an_int():
    def f(x):
        done = False
        if x > 1:
            done = True
        return x * ~done, ~(x > 1)

    assert tracefn.function(f)(np.float32(9)) == (-18, False)


@pytest.mark.parametrize("flag", ["not x < 0", "any([x > 0, x > 1])", "all([x > 0, x > 1])"])
def test_a_bool_from_not_any_or_all_is_pythons(flag):
    def called(expression):
        f = define(f"def f(x):\n    flag = {flag}\n    return {expression}")
        return tracefn.function(f)(np.float32(9))

    assert called("x * ~flag") == -18
    with pytest.raises(TypeError, match="makes text of a Python number"):
        called("x * len(f'{flag}')")
    with pytest.raises(TypeError, match="depends on the type"):
        called("x if hasattr(flag, 'shape') else -x")


def test_a_carried_int_is_checked_in_an_inner_function():
    power = tracefn.function(lambda n: n**20)
    f = tracefn.function(lambda x: power(halvings(x)))
    assert f(np.float32(4)) == 2**20
    with pytest.raises(tracefn.CheckError, match="does not fit"):
        f(np.float32(8))


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda n, x: 16_777_217 if x > 99 else x, TypeError),
        (lambda n, x: hasattr(n, "shape"), TypeError),
        (lambda n, x: np.isscalar(n), TypeError),
        (lambda n, x: (-1.0 * n) ** 0.5, tracefn.CheckError),
        (lambda n, x: 1e300 ** (1.0 * n), tracefn.CheckError),
    ],
)
def test_what_would_differ_from_pythons_number_raises(use, error):
    with pytest.raises(error):
        tracefn.function(lambda x: use(halvings(x), x))(np.float32(8))
