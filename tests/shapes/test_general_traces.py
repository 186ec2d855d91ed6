"""Symbolic dimensions: relaxation, fallbacks to exact traces, and ragged and sparse arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO

import tracefn
from support import assert_close, f32, last_causes, ones, storms_expected
from tracefn import ArraySpec, RaggedArray, RaggedSpec, SparseSpec, Variable, function

pytestmark = storms_expected
relaxing = function(reduce_retracing=True)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) / 7


def shapes_of(f):
    return [concrete.structured_input_signature[0][0].shape for concrete in f.concrete_functions]


def test_differing_sizes_become_open(xla):
    f = relaxing(lambda x: x.sum())
    for shape in [(1, 2), (2, 2), (3, 2), (2, 1)]:
        assert f(ones(*shape)) == np.prod(shape)
    assert shapes_of(f) == [(1, 2), (None, 2), (None, None)]
    assert f.tracing_count == 3


def test_methods_and_requests_relax_too():
    class Model:
        @relaxing
        def total(self, x):
            return x.sum()

    model = Model()
    for size in (1, 2, 3):
        model.total.get_concrete_function(ArraySpec([size]))
    assert shapes_of(model.total) == [(1,), (None,)]
    assert model.total.tracing_count == 2


def test_length_zero_relaxes_and_gets_an_exact_trace(xla):
    f = relaxing(lambda x: x[:1])
    assert [f(ones(size)).shape for size in (2, 0, 3, 4, 0)] == [(1,), (0,), (1,), (1,), (0,)]
    assert shapes_of(f) == [(2,), (None,)]
    assert "a size is 0" in f.explain()


def test_differing_ranks_merge_and_trace_once_per_rank(xla):
    f = relaxing(lambda x: x.sum() * x.ndim)
    for shape in [(2,), (2, 3), (4, 5), (3,), (4,), (), (2, 3, 4)]:
        assert f(ones(*shape)) == np.prod(shape) * len(shape)
    assert shapes_of(f) == [(2,), None]
    assert f.tracing_count == 5


def test_dtypes_literals_and_structure_never_merge():
    f = relaxing(lambda record, n: None)
    f({"p": ones(1)}, 1), f({"q": ones(2)}, 1), f({"p": ones(2)}, 2)
    f({"p": ones(2, dtype="int32")}, 1), f({"p": ones(3)}, 1)
    assert f.pretty_printed_concrete_signatures().count("None]") == 1
    assert "(record: {'p': f32[None]}, n: Literal[1])" in repr(f.concrete_functions[-1])


def test_an_inner_function_relaxes_on_its_own_history(xla):
    seen = []

    @relaxing
    def inner(x):
        seen.append(x.shape[0])
        return x.sum()

    outer = function(lambda x: inner(x))
    assert [outer(ones(size)) for size in range(1, 6)] == [1, 2, 3, 4, 5]
    assert seen == [1, 2]


def test_general_functions_nest_in_general_traces(xla):
    polymorphic = function(lambda x: (x * x.shape[0], x.shape[0]))
    fixed = function(lambda x: x.mean(), input_signature=[ArraySpec([None])])

    @function(input_signature=[ArraySpec([None])])
    def outer(x):
        scaled, size = polymorphic(x)
        return fixed(scaled) + polymorphic(x)[0].sum() + jnp.ones(size).sum()

    assert [outer(ones(size)) for size in (2, 3)] == [2 + 4 + 2, 3 + 9 + 3]
    assert (outer.tracing_count, polymorphic.tracing_count) == (1, 1)


def test_a_body_that_branches_on_a_size_gets_an_exact_trace_there(xla):
    @relaxing
    def f(x):
        if x.shape[0] == 3:
            return x.sum() * 100
        return x.sum()

    assert [f(ones(size)) for size in (1, 2, 3, 4, 3)] == [1, 2, 300, 4, 300]
    assert f.tracing_count == 3
    assert "if x.shape[0] == 3" in f.explain()


def test_a_body_that_needs_a_size_as_a_number_falls_back_and_names_the_line(xla):
    @function(input_signature=[ArraySpec([None])])
    def f(x):
        return x.sum() / np.sqrt(len(x))

    assert [f(ones(4)), f(ones(9)), f(ones(4))] == [2, 3, 2]
    assert f.tracing_count == 3
    assert last_causes(f) == [("size", "x", "f32[4]", "f32[9]"), ("fallback", "", "", "")]
    assert "np.sqrt(len(x))" in f.explain()


def test_a_real_error_in_a_general_trace_is_raised():
    f = function(lambda x: {}["missing"], input_signature=[ArraySpec([None])])
    for call in (lambda: f(ones(2)), f.get_concrete_function):
        with pytest.raises(KeyError):
            call()


def test_unnamed_sizes_that_must_agree_just_work(xla):
    def add(x, y):
        return x + y

    called, asked = (function(add, input_signature=[ArraySpec([None])] * 2) for _ in range(2))
    asked.get_concrete_function()
    for f in (called, asked):
        traces = max(f.tracing_count, 1)
        assert [f(ones(size), ones(size)).sum() for size in (2, 3, 4)] == [4, 6, 8]
        assert f.tracing_count == traces
        assert_close(f(ones(1), ones(3)), [2, 2, 2])
        with pytest.raises(TypeError, match="incompatible shapes"):
            f(ones(2), ones(3))


def test_sizes_that_were_equal_by_chance_can_part(xla):
    f = function(lambda x, y: jnp.concatenate([x, y]), input_signature=[ArraySpec([None])] * 2)
    assert [f(ones(a), ones(b)).size for a, b in [(2, 2), (2, 3), (5, 1), (4, 4)]] == [4, 5, 6, 8]
    assert f.tracing_count == 2


def test_returned_sizes_are_true(xla):
    f = function(lambda x: x.shape, input_signature=[ArraySpec([None, 2])])
    assert [f(ones(rows, 2)) for rows in (3, 5)] == [(3, 2), (5, 2)]


@pytest.mark.parametrize("options", [{"reduce_retracing": True}, {"pad": True}])
@jax.default_matmul_precision("highest")
def test_composes_with_state_control_flow_and_transformations(options, xla):
    def loss(w, x):
        h = jax.nn.relu(x @ w)
        if h.mean() > 1:
            h = h / 2
        return (h**2).mean()

    total = Variable(0.0)

    @function(**options)
    def step(w, x):
        total.assign_add(x.sum())
        return jax.grad(function(loss, **options), argnums=0)(w, x)

    general, w = function(loss, **options), f32(ramp(2, 3) - 0.3)
    for rows in (2, 3, 17):
        x = ramp(rows, 2)
        assert_close(step(w, x), jax.grad(loss)(w, x), rtol=1e-4)
        assert_close(jax.grad(general)(w, x), jax.grad(loss)(w, x), rtol=1e-4)
        assert_close(jax.vmap(general, (None, 0))(w, np.stack([x, x])), [loss(w, x)] * 2, rtol=1e-4)
    assert_close(total.read_value(), sum(ramp(rows, 2).sum() for rows in (2, 3, 17)))
    assert step.tracing_count == general.tracing_count == 2


def test_padding_compiles_once_per_bucket_and_cuts_outputs_back():
    def body(x):
        return x - x.mean(axis=0), x.shape[0]

    f = function(body, pad=True)
    for rows in [*range(1, 40), 0, 64, 65]:
        for x in (ramp(rows, 2), f32(ramp(rows, 2))):
            centred, size = f(x)
            assert_close(centred, ramp(rows, 2) - (ramp(rows, 2).mean(0) if rows else 0), atol=1e-5)
            assert size == rows
    assert (f.tracing_count, f.compile_count) == (3, 6)  # 1 row; 16, 32, 64 and 128; 0 rows


def test_padding_compiles_nothing_else_for_a_new_size():
    f = function(lambda x: x * 2, input_signature=[ArraySpec([None])], pad=[8, 20])
    f(ones(3))
    with tracefn.watch() as seen, tracefn.budget(compiles=0):
        assert [f(x).shape for x in (ones(5), ramp(7), ones(8))] == [(5,), (7,), (8,)]
    assert seen.report() == "Nothing has traced or compiled."
    assert_close(f(ramp(50)), 2 * ramp(50))


def test_what_cannot_be_padded_compiles_exactly_and_names_the_primitive():
    @function(input_signature=[ArraySpec([None, None])], pad=True)
    def f(x):
        return jnp.fft.fft(-x, axis=1).real.mean(axis=0)

    for shape in [(2, 3), (4, 3), (5, 3), (2, 4)]:
        assert_close(f(ramp(*shape)), np.fft.fft(-ramp(*shape)).real.mean(axis=0), atol=1e-5)
    assert f.compile_count == 2  # The rows still pad.
    assert "not padded: `fft` at line" in f.explain()


def test_padding_is_invisible_to_checks_and_variables():
    seen = Variable(0)

    @function(input_signature=[ArraySpec([None])], pad=True)
    def f(x):
        tracefn.check(x > 0, "not positive")
        seen.assign_add((x < 100).sum())

    f(ones(3)), f(ones(5))
    with pytest.raises(tracefn.CheckError, match="not positive"):
        f(f32([1, -1]))
    assert (seen.numpy(), f.compile_count) == (8, 1)


def rows(*lengths):
    return RaggedArray.from_rows([[1.0] * length for length in lengths], "float32")


def row_sums(ragged):
    return jax.ops.segment_sum(ragged.values, ragged.row_ids(), ragged.nrows)


def test_ragged_rows_may_have_narrow_lengths_but_no_negative_one():
    ragged = RaggedArray(np.ones(300, "f"), np.full(3, 100, np.uint8))
    assert row_sums(ragged).tolist() == [100, 100, 100]
    with pytest.raises(ValueError, match="one is -1"):
        RaggedArray(np.ones(2), [3, -1])


def test_ragged_arrays_key_on_rank_and_row_count_only(xla):
    f = function(lambda r: r.flat_values.sum())
    nested = [RaggedArray.from_rows([[[1.0] * n], [[], [1.0]]], ragged_rank=2) for n in (1, 4)]
    values = [rows(1, 2), rows(5, 0), rows(1, 1), rows(1, 2, 3), rows(3, 3, 3), *nested]
    assert [f(value) for value in values] == [3, 5, 2, 6, 9, 2, 5]
    assert f.tracing_count == 3


def test_ragged_row_counts_relax(xla):
    f = relaxing(row_sums)
    for lengths in [(1, 2), (1, 0, 2), (2, 2, 0, 0), (3,)]:
        assert_close(f(rows(*lengths)), lengths)
    assert shapes_of(f) == [(2, None), (None, None)]
    assert f.tracing_count == 2
    assert "r: ragged f32[None,None]" in repr(
        relaxing(lambda r: 0).get_concrete_function(RaggedSpec([None, None]))
    )


def test_relaxation_with_ragged_and_variable_arguments_changes_nothing(xla):
    @relaxing
    def f(v, ragged):
        return v.assign_add(row_sums(ragged).max())

    v = Variable(0.0)
    assert [f(v, rows(*range(1, n))) for n in (2, 3, 4, 5)] == [1, 3, 6, 10]


def test_composites_survive_as_arguments_captures_and_results(xla):
    ragged = RaggedArray.from_rows([[[1, 2], []], [[3]]], ragged_rank=2)
    sparse = BCOO.fromdense(f32([[0, 1], [2, 0]]))
    passed = function(lambda *values: values)(ragged, sparse, (None, f32(1)))
    captured = function(lambda: (ragged, sparse, (None, f32(1))))()
    for same_ragged, same_sparse, pair in (passed, captured):
        assert same_ragged.tolist() == [[[1, 2], []], [[3]]]
        assert type(same_sparse) is BCOO
        assert_close(same_sparse.todense(), [[0, 1], [2, 0]])
        assert pair == (None, 1)


@pytest.mark.quick
def test_sparse_arrays_key_on_dtype_and_dense_shape_only(xla):
    f = function(lambda matrix, x: matrix @ x)
    for dense in ([[0, 1], [2, 0]], [[1, 1], [2, 0]], [[0, 0], [3, 0]]):
        assert_close(f(BCOO.fromdense(f32(dense)), ones(2)), np.sum(dense, axis=1))
    assert f.tracing_count == 1
    assert "matrix: sparse f32[2,2]" in f.pretty_printed_concrete_signatures()


def test_composite_specs_work_in_an_input_signature(xla):
    @function(input_signature=[RaggedSpec([None, None]), SparseSpec([None, 2])])
    def f(ragged, sparse):
        return row_sums(ragged).sum() + sparse.todense().sum()

    concrete = f.get_concrete_function()
    for call in (f, concrete):
        assert call(rows(1, 2), BCOO.fromdense(ones(1, 2))) == 5
        assert call(rows(4), BCOO.fromdense(ones(3, 2))) == 10
        with pytest.raises(TypeError, match=r"shape \(None, 2\).*shape \(2, 3\)"):
            call(rows(4), BCOO.fromdense(ones(2, 3)))


def test_row_lengths_must_fit_the_values():
    with pytest.raises(ValueError, match="add up to the 3 values"):
        RaggedArray([1, 2, 3], [1, 1])


def wrong_config(x):
    raise ValueError("wrong config")


@pytest.mark.parametrize("shape", [("n",), ("config", "o"), (None, None)], ids=str)
@pytest.mark.parametrize(
    ("body", "error"),
    [
        (wrong_config, ValueError),
        (lambda x: x.summ(), AttributeError),
        (lambda x: {}["n"], KeyError),
    ],
)
def test_a_bug_in_the_body_is_raised_whatever_the_axes_are_called(body, error, shape):
    with pytest.raises(error):
        function(body).get_concrete_function(ArraySpec(shape))


@pytest.mark.parametrize("needs_size", [len, lambda x: x.shape[0].bit_length()])
def test_a_need_for_an_exact_size_waits_for_the_call(needs_size):
    concrete = function(lambda x: x * needs_size(x)).get_concrete_function(ArraySpec(("size",)))
    assert_close(concrete(ones(2)), [2, 2])


def test_an_operation_that_jax_builds_for_one_size_is_named():
    def body(x):
        return jnp.searchsorted(jnp.arange(5.0), x)

    if "SearchSorted" not in str(jax.make_jaxpr(body)(jnp.ones(2))):
        pytest.skip("This JAX takes it apart.")
    f = tracefn.function(body, reduce_retracing=True)
    for size in (2, 3, 4):
        x = np.linspace(0, 4, size, dtype="float32")
        np.testing.assert_array_equal(f(x), body(x))
    explanation = " ".join(f.explain().split())
    assert "`SearchSorted` at line" in explanation
    assert "is built by JAX for one size at a time" in explanation
