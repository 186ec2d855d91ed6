"""Reuse of executables: whenever the program is the same, and never otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.extend.core import Primitive
from jax.interpreters import mlir

import tracefn
from support import assert_close, f32, last_causes, ones, storms_expected
from tracefn import Variable, function

pytestmark = storms_expected


def define(source, **names):
    namespace = {"__name__": "__main__", "jax": jax, "jnp": jnp, "np": np, "lax": jax.lax} | names
    exec(source, namespace)
    return namespace


def test_the_same_program_is_traced_but_not_compiled_again():
    sources = [
        "def f(x):\n h = jax.nn.relu(x * w)\n return h.sum()",
        "# a comment\n\ndef f(x):\n renamed = jax.nn.relu(x * w)\n return renamed.sum()",
        "def other(y): return jax.nn.relu(y * w).sum()\nf = other",
        "class M:\n def __call__(self, x): return jax.nn.relu(x * w).sum()\nf = M()",
    ]
    for number, source in enumerate(sources, 1):
        f = function(define(source, w=f32([number, 0]))["f"])
        assert [f(ones(2)), f(ones(2))] == [number] * 2
        assert (f.tracing_count, f.compile_count) == (1, int(number == 1))
    assert last_causes(f, "reuse") == [("same_program", "", "", "")]


@pytest.mark.parametrize(
    "expression",
    [
        "x * {c} + 1.5",
        "jnp.where(x > 1, x, {c})",
        "jax.nn.leaky_relu(-x, {c})",
        "lax.scan(lambda c, row: (c * {c} + row, c), 0.0, x)",
        "lax.cond(x[0] > 0, lambda: x / {c}, lambda: x)",
        "lax.while_loop(lambda c: c.sum() < 50 * {c}, lambda c: c + {c}, x)",
        "(x.astype('bfloat16') * {c}, {c})",
        "jax.grad(lambda x: (jnp.sin(x) * {c}).sum())(x)",
    ],
)
def test_float_constants_cost_two_compiles_however_many_values_follow(expression):
    x, compiles = f32([1, 2]), 0
    for constant in (0.5, 0.25, 3.0, 0.5, 7.0):
        body = define(f"def f(x): return {expression.format(c=constant)}")["f"]
        f, expected = function(body), jax.jit(body)(x)
        for result in (f(x), f(x)):
            assert_close(result, expected)
            assert jax.tree.map(jax.typeof, result) == jax.tree.map(jax.typeof, expected)
        compiles += f.compile_count
    assert compiles == 2


def test_editing_one_constant_after_another_stops_compiling():
    compiles = []
    for a, b, c in [(2, 3, 4), (5, 3, 4), (5, 6, 4), (5, 6, 7), (8, 9, 1)]:
        f = function(define(f"def f(x): return (x * {a}.0 + {b}.0) * {c}.0")["f"])
        assert f(f32(1)) == (a + b) * c
        compiles.append(f.compile_count)
    assert compiles == [1, 1, 1, 0, 0]


def test_constants_in_an_update_of_variables_are_reused_too():
    v = Variable(ones(20_000))
    step = function(lambda rate: (v.assign(v * rate), None)[1])
    for rate in (2.0, 3.0, 5.0, 5.0, 5.0):
        step(rate)
    assert (set(v.numpy()), step.compile_count) == ({750}, 2)


@pytest.mark.parametrize("size", [2, 2000, 50_000])
def test_an_array_captured_by_an_inner_jit_is_not_mistaken_for_another(size):
    for value in (1, 2):
        table = jnp.full(size, value, "float32")
        inner = jax.jit(lambda x, table=table: (x * table).sum())
        assert function(lambda x, inner=inner: inner(x))(f32(1)) == size * value


def test_callbacks_are_never_shared():
    scalar = jax.ShapeDtypeStruct((), "float32")
    for value in (1, 2):
        host = lambda value=value: np.float32(value)  # noqa: E731
        assert function(lambda host=host: jax.pure_callback(host, scalar))() == value


def test_a_replaced_lowering_rule_is_used():
    primitive = Primitive("scaled")
    primitive.def_abstract_eval(lambda x: x)
    for scale in (2, 3):
        rule = mlir.lower_fun(lambda x, scale=scale: x * scale, multiple_results=False)
        mlir.register_lowering(primitive, rule)
        assert function(lambda x: primitive.bind(x))(f32(1)) == scale


def test_donation_and_settings_keep_executables_apart():
    function(lambda x: x @ x, donate_argnames="x")(ones(2, 2))
    x, f = ones(2, 2), function(lambda x: x @ x)
    f(x)
    with jax.default_matmul_precision("highest"):
        f(x)
    assert (x.is_deleted(), f.compile_count) == (False, 2)


def test_shared_executables_are_bounded():
    tracefn.config.max_shared_executables = 2
    for size in (1, 2, 3):
        function(lambda x: x + 1)(ones(size))
    f = function(lambda x: x + 1)
    f(ones(3))
    assert f.compile_count == 0
    f(ones(1))
    assert f.compile_count == 1


TEMPLATE = """
def scaled(x):
    return x * {c}
if {custom}:
    scaled = jax.custom_jvp(scaled)
    scaled.defjvp(lambda p, t: (p[0] * {c}, t[0] * {d}))
inner = jax.jit(lambda x: x + table)
def f(a, b):
    x = inner(scaled({used})) * w
    if {callback}:
        x = x + jax.pure_callback(lambda: np.float32({d}), jax.ShapeDtypeStruct((), "float32"))
    return lax.scan(lambda c, row: (c * {d} + row ** {n}, None), jnp.float32({c}), x)[0]
"""
NUMBERS = st.sampled_from([0.0, -0.0, 0.5, 2.0])
EDITS = st.one_of(
    st.tuples(st.sampled_from(["c", "d", "w", "table"]), NUMBERS),
    st.tuples(st.sampled_from(["custom", "callback"]), st.booleans()),
    st.tuples(st.just("used"), st.sampled_from("ab")),
    st.tuples(st.just("n"), st.sampled_from([1, 2])),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(st.lists(EDITS, min_size=5, max_size=5))
def test_random_edits_give_a_fresh_jits_values_and_gradients(edits):
    state = {"c": 1.5, "d": 3.0, "w": 1.0, "table": 1.0, "used": "a", "n": 1}
    state |= {"custom": True, "callback": False}
    args = f32([1, 2]), f32([3, 5])
    for name, value in edits:
        state[name] = value
        arrays = {key: f32([state[key], 1]) for key in ("w", "table")}
        f, oracle = (define(TEMPLATE.format(**state), **arrays)["f"] for _ in range(2))
        f, (expected, gradients) = function(f), jax.jit(jax.value_and_grad(oracle, (0, 1)))(*args)
        assert_close(f(*args), expected)
        assert_close(jax.grad(f, (0, 1))(*args), gradients)


@pytest.mark.parametrize("size", [3, 50_000])
@pytest.mark.parametrize("make", [jnp.full, np.full])
@pytest.mark.parametrize(
    "call", ["inner(x)", "jax.lax.scan(step, x, length=2)[0]", "jax.jit(lambda x: inner(x) + W)(x)"]
)
def test_an_array_that_changes_inside_a_jit_or_a_scan_needs_no_compile(call, make, size):
    source = f"""
inner = jax.jit(lambda x: x * W)
def step(x, _): return inner(x) - W, None
def f(x): return {call}
"""
    x = jnp.ones(size)
    for value in (1, 2, 3):
        f = function(define(source, W=make(size, value, "float32"))["f"])
        expected = define(source, W=make(size, value, "float32"))["f"](x)
        np.testing.assert_array_equal(f(x), expected)
        assert f.compile_count == (value == 1)


def test_an_inner_jit_outlives_the_array_that_it_was_traced_with():
    table = jnp.arange(3.0)
    inner = jax.jit(lambda x: x * table)
    concrete = function(lambda x: inner(x)).get_concrete_function(ones(3))
    concrete(ones(3))
    table.delete()
    np.testing.assert_array_equal(concrete(ones(3)), [0, 1, 2])


def test_an_equation_that_two_jaxprs_share_does_not_merge_another_programs_constants():
    def scaling(by):
        return jax.jit(lambda x: (x * by, x + x))

    def pruning(first, second):  # Each `vjp` prunes the jaxpr anew, and keeps its equations.
        return lambda x: (
            jax.vjp(jax.checkpoint(lambda x: first(x)[0]), x)[0],
            jax.vjp(jax.checkpoint(lambda x: sum(second(x))), x)[0],
        )

    for pair in ([scaling(0.1)] * 2, [scaling(0.2)] * 2, [scaling(0.3), scaling(0.4)]):
        body = pruning(*pair)
        assert_close(function(body)(f32(1)), body(f32(1)))


def test_a_deleted_array_is_not_blamed_on_a_donation_of_another():
    step = function(lambda x, by: (x + by, -by), donate_argnames=("x", "by"), dynamic="by")
    x = ones(3)
    for _ in range(50):
        x, _ = step(x, 1.0)  # A number is donated too.
    for later in [x + number for number in range(20)]:  # Some take the ids of freed arrays.
        later.delete()
        with pytest.raises((RuntimeError, ValueError), match="`x` has been deleted, or donated"):
            step(later, 1.0)
