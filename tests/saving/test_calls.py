"""A loaded function takes the calls that were traced, and no others."""

import collections
import dataclasses
import enum
import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal

import tracefn
from support import enable_x64, model_library
from tracefn import ArraySpec, RaggedArray

X = np.array([1.0, 2.0, 3.0], np.float32)


def traced(body, *args, **kwargs):
    function = tracefn.function(body)
    function.get_concrete_function(*args, **kwargs)
    return function


def test_every_signature_is_saved_with_its_named_specs(reloaded):
    f = tracefn.function(lambda x, power: x**power)
    f.get_concrete_function(ArraySpec((3,), name="floats"), 2)
    f.get_concrete_function(ArraySpec((), "int32", name="count"), 3)
    loaded = reloaded(f)
    assert_array_equal(loaded(X, 2), X**2)
    assert loaded(power=3, x=np.int32(2)) == 8
    assert [concrete.structured_input_signature for concrete in loaded.concrete_functions] == [
        concrete.structured_input_signature for concrete in f.concrete_functions
    ]


def test_a_call_that_fits_no_signature_lists_those_there_are(reloaded):
    def scale(x, by):
        return x * by

    f = traced(scale, X, 2.0)
    f.get_concrete_function(ArraySpec((2, 2)), 2.0)
    loaded = reloaded(f)
    with pytest.raises(TypeError) as caught:
        loaded(X, 3.0)
    assert str(caught.value).splitlines()[1:] == [
        "Its saved signatures:",
        "  scale(x: f32[3], by: Literal[2.0])",
        "    `by` expected 2.0, but received float 3.0",
        "  scale(x: f32[2,2], by: Literal[2.0])",
        "    `x` expected f32[2,2], but received f32[3]",
    ]
    with pytest.raises(TypeError, match=r"(?s)missing the required argument `by`.*f32\[2,2\]"):
        loaded(X)
    for wrong in (X.astype(np.int32), list(X), tracefn.Variable(X), np.array(["a"]), {1}, None):
        with pytest.raises(TypeError, match=r"`x` expected f32\[3\]"):
            loaded(wrong, 2.0)


def test_literals_match_by_type_sign_and_value(reloaded):
    Mode = enum.Enum("Mode", "A B")
    known = [1, True, 0.0, float("nan"), "é", b"x", None, range(3), frozenset("ab"), Mode.A, 2**70]
    known += [jnp.float16, np.dtype("int8")]
    f = tracefn.function(lambda value: repr(value) if type(value) is not frozenset else "set")
    answers = [f.get_concrete_function(value)() for value in known]
    loaded = reloaded(f)
    assert [loaded(value) for value in known] == answers
    for other in (1.0, False, -0.0, "e", range(4), Mode.B, 2**70 + 1, np.float16, (), object()):
        with pytest.raises(TypeError, match="no trace for this call"):
            loaded(other)


def test_an_argument_can_be_left_out_only_if_it_was_traced_at_its_default(reloaded):
    def layer(x, scale=2.0, bias=X, activation=jnp.tanh):
        return activation(x * scale + bias)

    loaded = reloaded(traced(layer, X, 3.0))
    assert_allclose(loaded(X, 3.0), layer(X, 3.0), rtol=1e-6)
    assert_allclose(loaded(X, 3.0, bias=-3 * X), 0, atol=1e-6)
    with pytest.raises(TypeError, match="`scale` has to be given"):
        loaded(X)
    with pytest.raises(TypeError, match="`activation` was saved at its default"):
        loaded(X, 3.0, activation=jnp.sin)


def test_variadic_and_keyword_arguments_reach_their_own_parameters(reloaded):
    def mix(first, /, *rest, sign, **named):
        return sign * (first - sum(rest)) + named["a"] - 2 * named["b"]

    loaded = reloaded(traced(mix, X, X, X, sign=-1, b=X, a=X))
    assert_array_equal(loaded(X, X, 2 * X, a=5 * X, sign=-1, b=X), 5 * X)
    with pytest.raises(TypeError, match="traced without `c`"):
        loaded(X, X, X, sign=-1, a=X, b=X, c=X)


def test_a_wrapper_that_sees_the_spelling_keeps_it(reloaded):
    @functools.wraps(lambda x, y: None)
    def counting(*args, **kwargs):
        return sum(args) * len(args)

    loaded = reloaded(traced(counting, X, y=X))
    assert_array_equal(loaded(X, y=X), X)
    with pytest.raises(TypeError, match="no trace"):
        loaded(X, X)


def test_input_signature_and_dynamic_still_convert_numbers(reloaded):
    @tracefn.function(input_signature={"x": ArraySpec((2,))}, dynamic=("rate",))
    def decay(x, rate=0.5):
        return x * rate

    loaded = reloaded(decay)
    assert (decay.tracing_count, decay.concrete_functions) == (0, [])
    assert_array_equal(loaded([2, 4]), [1, 2])
    assert_array_equal(loaded([2, 4], 0.25), [0.5, 1])
    with pytest.raises(TypeError, match=r"`x` expected f32\[2\], but received i32\[2\]"):
        loaded(jnp.arange(2))


def test_weak_types_are_kept_and_matter_only_beside_narrow_dtypes(reloaded):
    byte, weak, strong = np.uint8(200), jnp.asarray(100), np.int32(100)
    loaded = reloaded(traced(lambda a, b: (a + b, b * 2), byte, weak))
    total, doubled = loaded(byte, weak)
    assert (total, total.weak_type, doubled.weak_type) == (44, False, True)
    with pytest.raises(TypeError, match=r"expected weak i32\[\], but received i32\[\]"):
        loaded(byte, strong)
    assert reloaded(traced(lambda b: b * 2, strong))(weak) == 200


def test_plain_containers_keep_their_types(reloaded):
    def shuffle(tree):
        return {1: [tree["a"][0]], "b": None}, collections.OrderedDict(z=tree[2], a="text"), 7

    tree = {"a": (X, 5), 2: -X}
    mixed, ordered, seven = reloaded(traced(shuffle, tree))(tree)
    assert (type(mixed[1]), mixed["b"], list(ordered), ordered["a"]) == (
        list,
        None,
        [*"za"],
        "text",
    )
    assert_array_equal([mixed[1][0], ordered["z"]], [X, -X])
    assert isinstance(seven, jax.Array) and seven == 7


def test_classes_are_matched_by_name_fields_and_static_values(reloaded):
    def define():
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class State:
            w: jax.Array
            gain: int = dataclasses.field(metadata={"static": True})

        return State

    Saved, Defined = define(), define()
    loaded = reloaded(traced(lambda s: Saved(s.w * s.gain, s.gain), Saved(X, 2)))
    result = loaded(loaded(Defined(X, 2)))
    assert type(result) is Defined
    assert_array_equal(result.w, 4 * X)
    with pytest.raises(TypeError, match=r"State\(w, gain=2\), but received .*gain=3"):
        loaded(Defined(X, 3))
    with pytest.raises(TypeError, match="expected the class State"):
        loaded({"w": X})


def test_results_of_unknown_classes_come_back_as_records_that_can_be_passed_in(reloaded):
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass
    class Summary:
        bounds: Pair
        size: int

    summarise = traced(lambda x: Summary(Pair(x.min(), x.max()), len(x)), X)
    width = traced(lambda s: (s.bounds.high - s.bounds.low) / s.size, summarise(X))
    loaded = reloaded({"summarise": summarise, "width": width})
    summary = loaded["summarise"](3 * X)
    assert (summary.bounds._asdict(), summary.size) == ({"low": 3, "high": 9}, 3)
    assert loaded["width"](summary) == 2
    assert tracefn.function(loaded["width"])(summary) == 2


def test_a_custom_pytree_is_told_apart_by_its_static_data(reloaded):
    @jax.tree_util.register_pytree_node_class
    class Scaled:
        def __init__(self, value, scale):
            self.value, self.scale = value, scale

        def tree_flatten(self):
            return (self.value,), self.scale

        @classmethod
        def tree_unflatten(cls, scale, children):
            return cls(*children, scale)

    loaded = reloaded(traced(lambda s: s.value * s.scale, Scaled(X, 2)))
    assert_array_equal(loaded(Scaled(-X, 2)), -2 * X)
    with pytest.raises(TypeError, match="static 3"):
        loaded(Scaled(X, 3))


def test_an_equinox_layer_can_be_an_argument(reloaded):
    eqx = model_library("equinox")
    first, second = (eqx.nn.Linear(3, 2, key=jax.random.key(seed)) for seed in (0, 1))
    loaded = reloaded(traced(lambda layer, x: layer(x), first, X))
    assert_allclose(loaded(second, X), second(X), rtol=1e-5)


def test_methods_are_saved_with_their_object(reloaded):
    class Plain:
        def __init__(self, w):
            self.w = w

        @tracefn.function
        def apply(self, x):
            return self.w * x

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        w: jax.Array
        sign: int

        @tracefn.function
        def apply(self, x):
            return self.sign * self.w * x

    plain, frozen = Plain(X), Frozen(2 * X, -1)
    plain.apply(X), Frozen(X, 1).apply(X), Frozen(X, -1).apply(X)
    loaded = reloaded({"plain": plain.apply, "frozen": frozen.apply})
    assert_array_equal([loaded["plain"](X), loaded["frozen"](X)], [X * X, -2 * X * X])


@pytest.mark.parametrize("rows", [[[1.0], [2.0, 3.0, 4.0]], [[], []]])
def test_ragged_arrays_of_any_stored_size_go_in_and_out(reloaded, rows):
    f = traced(lambda r: r.with_flat_values(r.values * 2), tracefn.RaggedSpec((2, None)))
    loaded = reloaded(f)
    doubled = loaded(RaggedArray.from_rows(rows, np.float32))
    assert doubled.tolist() == [[2 * item for item in row] for row in rows]
    assert loaded.structured_input_signature == ((tracefn.RaggedSpec((2, None)),), {})


def test_sparse_arrays_keep_their_dense_shape(reloaded):
    loaded = reloaded(traced(lambda m: (m.todense(), m * 2), BCOO.fromdense(jnp.eye(3))))
    matrix = np.triu(np.ones((3, 3), np.float32))
    dense, doubled = loaded(BCOO.fromdense(matrix))
    assert_array_equal([dense, doubled.todense()], [matrix, 2 * matrix])
    with pytest.raises(TypeError, match=r"shape \(3, 3\), but received .*\(4, 4\)"):
        loaded(BCOO.fromdense(jnp.eye(4)))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_prng_keys_can_be_passed_captured_and_returned(reloaded, impl):
    captured, passed = jax.random.key(1, impl=impl), jax.random.key(2, impl=impl)

    def draw(key):
        return jax.random.bits(key, (2,)) ^ jax.random.bits(captured), jax.random.fold_in(key, 1)

    bits, key = reloaded(traced(draw, captured))(passed)
    assert_array_equal(bits, draw(passed)[0])
    assert key == draw(passed)[1]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, bool, jnp.complex64, jnp.uint8])
def test_captures_keep_their_dtype_and_contents(reloaded, dtype):
    table = jnp.asarray([[0, 1], [1, 1]], dtype).T
    result = reloaded(traced(lambda: table))()
    assert (result.dtype, result.tolist()) == (table.dtype, table.tolist())


def test_a_trace_serves_only_the_settings_that_it_was_made_under(reloaded):
    with enable_x64(True):
        tiny = jnp.asarray([1e-12])
        f = traced(lambda x: x + tiny, np.ones(1))
    loaded = reloaded(f)
    with pytest.raises(TypeError, match="jax_enable_x64=True, which is now False"):
        loaded(np.ones(1))
    with enable_x64(True):
        assert loaded(np.ones(1)).tolist() == [1 + 1e-12]
        with jax.default_matmul_precision("bfloat16"), pytest.raises(TypeError, match="precision"):
            loaded(np.ones(1))


def test_a_concrete_function_loads_flat_with_sorted_keywords(reloaded):
    def combine(b, a, how):
        return how(b[0] - b[1], a[0] - 2 * a[1])

    f = tracefn.function(combine)
    pair = ArraySpec(()), ArraySpec(())
    loaded = reloaded(f.get_concrete_function(pair, pair, jnp.multiply))
    assert str(inspect.signature(loaded)) == "(*, a, a_1, b, b_1)"
    assert loaded.structured_input_signature[0] == ()
    assert loaded(a=7.0, a_1=1.0, b=5.0, b_1=2.0) == {"output_0": 15.0}
    with pytest.raises(TypeError, match="too many"):
        loaded(1.0, 2.0, 3.0, 4.0)


def test_a_flat_result_keeps_the_keys_of_a_flat_dict(reloaded):
    spec = ArraySpec((), name="value")
    named = tracefn.function(lambda x: {"twice": 2 * x}).get_concrete_function(spec)
    nested = tracefn.function(lambda x: (x, [-x])).get_concrete_function(spec)
    loaded = reloaded({"named": named, "nested": nested})
    assert loaded["named"](value=1.0) == {"twice": 2.0}
    assert loaded["nested"](value=1.0) == {"output_0": 1.0, "output_1": -1.0}


@pytest.mark.parametrize(
    "body", [lambda d: d["id"] + 1, lambda d: d["id"]], ids=["adds", "returns"]
)
def test_a_numpy_int_that_would_wrap_is_refused_if_it_is_used(reloaded, body):
    small, large = np.array([1], np.int64), np.array([2**40], np.int64)
    batch = {"hash": large, "id": small}
    loaded = reloaded(traced(body, batch))
    assert loaded(batch) == body(batch)
    with pytest.raises(OverflowError, match=rf"`d\['id'\]` holds {2**40}"):
        loaded(batch | {"id": large})
