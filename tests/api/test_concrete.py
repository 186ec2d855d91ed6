"""Concrete functions and input signatures."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import assert_close, f32, i32, ones
from tracefn import ArraySpec, RaggedArray, RaggedSpec, Variable, function

SCALAR, VECTOR = ArraySpec([]), ArraySpec([None])


def test_asking_traces_without_running_and_gives_one_object():
    ran = []

    @function
    def f(tree, scale=2):
        jax.debug.callback(ran.append, tree["a"])
        return tree["a"] * scale

    concrete = f.get_concrete_function({"a": ArraySpec([2])})
    assert concrete is f.get_concrete_function(tree={"a": ones(2)}, scale=2)
    assert concrete is f.get_concrete_function({"a": jax.ShapeDtypeStruct((2,), "float32")})
    assert (ran, f.tracing_count, f.compile_count) == ([], 1, 0)


def test_a_spec_is_no_argument_for_a_call():
    with pytest.raises(TypeError, match="`x` is a spec"):
        function(lambda x: x)(SCALAR)


def test_symbolic_dimensions_and_unknown_ranks_accept_every_fitting_shape(xla):
    f = function(lambda x, y: x.sum() * y)
    for spec, shapes in ((VECTOR, [(1,), (5,), (0,)]), (ArraySpec(None), [(), (2,), (2, 3)])):
        concrete = f.get_concrete_function(spec, SCALAR)
        assert [concrete(ones(*shape), 2) for shape in shapes] == [2 * np.prod(s) for s in shapes]


def test_output_types_mirror_the_result():
    f = function(lambda x: {"square": x @ x, "rest": (x.sum().astype("int32"), None)})
    concrete = f.get_concrete_function(ArraySpec([None, None]))
    assert concrete.output_shapes == {"square": (None, None), "rest": ((), None)}
    assert concrete.output_dtypes == {"square": jnp.float32, "rest": (jnp.int32, None)}
    nothing = function(lambda: None).get_concrete_function()
    assert (nothing.output_shapes, nothing.output_dtypes) == (None, None)


def test_types_are_given_as_specs():
    w = ones(3)
    f = function(lambda x, n, *, pair: x * w * n + pair[0])
    concrete = f.get_concrete_function(ones(3), 2, pair=(f32(1), ArraySpec([], name="p")))
    assert concrete.function_type.parameters == {
        "x": ArraySpec([3]),
        "n": 2,
        "pair": (SCALAR, ArraySpec([], name="p")),
    }
    assert concrete.function_type.captures == (ArraySpec([3]),)
    assert concrete.function_type.output == ArraySpec([3])
    assert concrete.structured_input_signature == (
        (ArraySpec([3], name="x"), 2),
        {"pair": (ArraySpec([], name="pair"), ArraySpec([], name="p"))},
    )


def test_takes_the_original_structure_and_literals_may_be_left_out(xla):
    concrete = function(lambda x, n, y: x["a"] * n - y).get_concrete_function(
        {"a": SCALAR}, 3, SCALAR
    )
    x, y = {"a": f32(2)}, f32(1)
    for _ in range(2):
        assert [concrete(x, 3, y), concrete(x, y=y), concrete(y=1, x=x, n=3)] == [5, 5, 5]


def test_takes_just_the_arrays_in_order_or_by_flat_name(xla):
    f = function(lambda x, y, *rest: {"r": x[0] + 10 * x[1] + 100 * x[2] + 1000 * y + sum(rest)})
    concrete = f.get_concrete_function([SCALAR] * 3, ArraySpec([], name="z"), SCALAR, SCALAR)
    a, b, c, d, e = map(f32, (1, 2, 3, 4, 10_000))
    assert concrete(a, b, c, d, e, e) == {"r": 24_321}
    assert concrete(a, x_2=c, x_1=b, z=d, rest_0=e, rest_1=e) == {"r": 24_321}


def test_the_structured_reading_wins_when_both_fit():
    f = function(lambda x, y: x - y)
    concrete = f.get_concrete_function(ArraySpec([], name="y"), ArraySpec([], name="x"))
    assert concrete(x=f32(5), y=f32(1)) == 4


def test_spec_names_choose_between_traces():
    f = function(lambda x: x)
    named = f.get_concrete_function(ArraySpec([], name="a"))
    assert f.get_concrete_function(SCALAR) is named
    assert named(a=f32(1)) == named(x=f32(1)) == 1
    other = f.get_concrete_function(ArraySpec([], name="b"))
    assert other is not named
    assert other(b=f32(2)) == 2


def test_flat_names_replace_other_characters_and_refuse_collisions():
    concrete = function(lambda pair: pair[0] - pair[1]).get_concrete_function(
        (ArraySpec([], name="p/q"), ArraySpec([], name="r"))
    )
    assert concrete(p_q=f32(3), r=f32(1)) == concrete(**{"p/q": f32(3), "r": f32(1)}) == 2
    with pytest.raises(ValueError, match="`p_q` and `p/q`"):
        concrete(**{"p_q": f32(3), "p/q": f32(1)})


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing the required argument `x`"),
        (([f32(1)], 7, 1), {}, "takes 2 positional arguments"),
        (([f32(1)],), {"x": 1}, "multiple values for argument `x`"),
        (([f32(1)],), {"m": 1}, "unexpected keyword argument `m`"),
        (((f32(1),),), {}, "`x` expected a list of 1, but received a tuple of 1"),
        (([i32(1)],), {}, r"`x\[0\]` expected f32\[\], but received i32\[\]"),
        (([ones(2)],), {}, r"expected f32\[\], but received f32\[2\]"),
        (([f32(1)], 8), {}, r"`n` expected Literal\[7\], but received int 8"),
        (([f32(1)], 7.0), {}, r"`n` expected Literal\[7\], but received float 7.0"),
        (([f32(1)], i32(7)), {}, r"`n` expected Literal\[7\], but received i32\[\]"),
    ],
)
def test_structured_misuse_names_what_was_expected_and_received(args, kwargs, message):
    concrete = function(lambda x, n: x[0] * n).get_concrete_function([SCALAR], 7)
    concrete([f32(1)], 7)
    with pytest.raises(TypeError, match=message):
        concrete(*args, **kwargs)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((f32(1),), {}, "missing `x_1`"),
        ((f32(1), f32(1)), {"x_1": f32(1)}, "multiple values for `x_1`"),
        ((f32(1),) * 3, {}, "takes 2 arrays, but too many"),
        ((f32(1), f32(1)), {"z": f32(1)}, "unexpected keyword `z`"),
        ((f32(1), "text"), {}, "`x_1` must be an array, not str"),
        ((f32(1), i32(1)), {}, r"expected f32\[\], but received i32\[\]"),
    ],
)
def test_flat_misuse_names_the_function_its_flat_names_and_the_offender(args, kwargs, message):
    def add(x):
        return x[0] + x[1]

    with pytest.raises(TypeError, match=rf"flat call add\(x, x_1\): .*{message}"):
        function(add).get_concrete_function([SCALAR, SCALAR])(*args, **kwargs)


def test_misuse_of_a_ragged_argument_is_named():
    concrete = function(lambda r: r.flat_values.sum()).get_concrete_function(RaggedSpec([2, None]))
    ragged = RaggedArray.from_rows([[1.0], [2.0, 3.0]])
    assert concrete(ragged) == concrete(ragged.values, ragged.row_lengths) == 6
    with pytest.raises(TypeError, match="missing `r_1`"):
        concrete(ragged.values)
    with pytest.raises(TypeError, match="ragged rank 1, but received ragged rank 2"):
        concrete(RaggedArray.from_rows([[[1.0]], [[2.0]]], ragged_rank=2))


def test_an_incompatible_shape_or_aliasing_raises_inside_a_trace_too():
    concrete = function(lambda x: x).get_concrete_function(ArraySpec([2]))
    with pytest.raises(TypeError, match=r"expected f32\[2\], but received f32\[3\]"):
        function(lambda x: concrete(x))(ones(3))
    v, w = Variable(1.0), Variable(2.0)
    apart = function(lambda a, b: a + b).get_concrete_function(v, w)
    assert apart(w, v) == 3
    for call in (apart, function(lambda a, b: apart(a, b))):
        with pytest.raises(TypeError, match=r"expected .*alias_id=1.*received .*alias_id=0"):
            call(v, v)


def test_prints_its_signature_on_one_line_or_in_full():
    v = Variable([1.0], name="v")

    def scale(x, n=7, *, flag=None):
        return x * n * v

    concrete = function(scale).get_concrete_function(ArraySpec([None, 1]))
    line = "scale(x: f32[None,1], n: Literal[7], flag: None) -> f32[None,1]"
    assert concrete.pretty_printed_signature() == line
    assert repr(concrete) == f"<ConcreteFunction {line}>"
    assert concrete.pretty_printed_signature(verbose=True).splitlines() == [
        "Input Parameters:",
        "  x (POSITIONAL_OR_KEYWORD): f32[None,1]",
        "  n (POSITIONAL_OR_KEYWORD): Literal[7]",
        "  flag (KEYWORD_ONLY): None",
        "Output Type:",
        "  f32[None,1]",
        "Captures:",
        "  Variable v: f32[1], read",
    ]
    assert concrete.pretty_printed_signature(verbose=True) in str(concrete)


def test_offers_its_program_and_its_inner_traces():
    @function
    def inner(x):
        return jnp.sin(x)

    outer = function(lambda x: inner(inner(x)))
    concrete = outer.get_concrete_function(SCALAR)
    assert concrete.inner_functions == ("inner",)
    assert "sin" in str(concrete.jaxpr)
    assert "stablehlo.sine" in concrete.lower().as_text()
    for _ in range(2):
        jax.grad(outer)(f32(1))
        jax.grad(jax.grad(concrete))(f32(1))
    assert (outer.tracing_count, inner.tracing_count) == (1, 1)


def test_an_input_signature_gives_one_trace(xla):
    f = function(lambda *args: args[0].sum() + args[1], input_signature=[VECTOR, SCALAR])
    assert [f(ones(2), 1), f(range(4), f32(1)), f(np.ones(4), jnp.asarray(1.0))] == [3, 7, 5]
    assert f.get_concrete_function() is f.get_concrete_function(ones(9), SCALAR)
    assert (f.tracing_count, f.input_signature) == (1, (VECTOR, SCALAR))
    assert function(lambda: 1, input_signature=[]).input_signature == ()


def test_an_input_signature_skips_self(xla):
    class Model:
        @function(input_signature=[VECTOR])
        def total(self, x):
            return x.sum()

    model = Model()
    assert model.total([1, 2]) == model.total.get_concrete_function()([3.0]) == 3
    assert model.total.tracing_count == 1


def test_host_values_variables_and_defaults_convert_to_the_spec(xla):
    @function(input_signature=[SCALAR, ArraySpec([], "int32"), ArraySpec([], bool)])
    def f(x, n=2, flag=True):
        return jnp.where(flag, x * n, -x)

    for _ in range(2):
        assert [f(1), f(np.float64(2), 3), f(Variable(3.0)), f(4.0, flag=False)] == [2, 6, 6, -4]
    assert f.tracing_count == 1
    with pytest.raises(TypeError, match=r"`n` expected i32\[\], but received float 1.5"):
        f(1, 1.5)
    with pytest.raises(TypeError, match="out of that dtype's range"):
        f(np.float64(2), 2**40)


@pytest.mark.parametrize("value", [ones(2, dtype="int32"), ones(2, 1), ones(3)])
def test_a_wrong_array_names_both_types(value):
    f = function(lambda x: x, input_signature=[ArraySpec([2])])
    for call in (f, f.get_concrete_function):
        with pytest.raises(TypeError, match=r"expected f32\[2\], but received [fi]32\["):
            call(value)
    with pytest.raises(TypeError, match="missing the required argument `x`"):
        f()
    with pytest.raises(TypeError, match="too many"):
        f(ones(2), ones(2))


def test_bad_input_signatures_are_refused_when_wrapping():
    variable_spec = (
        function(lambda v: v).get_concrete_function(Variable(1.0)).function_type.parameters["v"]
    )
    for signature, message in [
        ([SCALAR, 3], r"`input_signature\[1\]` is 3"),
        ([SCALAR, None], "is None, not a spec"),
        ([SCALAR, variable_spec], "VariableSpec"),
        ([SCALAR] * 3, "too many entries"),
        ([SCALAR], "does not cover `y`"),
        ({"z": SCALAR}, "names `z`"),
        (SCALAR, "a list with one spec per parameter"),
    ]:
        with pytest.raises(TypeError, match=message):
            function(lambda x, y: x, input_signature=signature)
    assert function(functools.partial(lambda x, y: x + y, 1.0), input_signature=[SCALAR])(2) == 3


def test_uncovered_defaults_are_frozen_unless_the_signature_is_a_dict(xla):
    frozen = function(lambda x, n=2: x * n, input_signature=[SCALAR])
    assert frozen(3) == frozen(3, 2) == 6
    with pytest.raises(TypeError, match=r"`n` expected Literal\[2\], but received int 3"):
        frozen(3, 3)
    partly = function(lambda x, n=2: x * n, input_signature={"x": SCALAR})
    assert [partly(3), partly(3, 3), partly(3, ones(2)).shape] == [6, 9, (2,)]


def test_named_dimensions_must_agree():
    f = function(lambda x, y: x + y, input_signature=[ArraySpec(["n"]), ArraySpec(["n"])])
    assert_close(f(ones(2), ones(2)), [2, 2])
    with pytest.raises(TypeError, match="`n` is 2 in `x` but 3 in `y`"):
        f(ones(2), ones(3))


def test_a_general_function_gives_exact_shapes_to_each_caller(xla):
    @function(input_signature=[ArraySpec([None, None, 3])])
    def rows(x):
        return x.reshape(-1, 3), x.shape[0] * x.shape[1]

    concrete = rows.get_concrete_function()

    @function
    def outer(a, b):
        return jnp.zeros((rows(a)[0].shape[0], concrete(b)[1]))

    assert outer(ones(10, 10, 3), ones(2, 4, 3)).shape == (100, 8)
    assert rows.tracing_count == 1


def test_constants_passed_to_scalar_specs_can_serve_as_sizes(xla):
    size = ArraySpec([], "int32")
    build = function(lambda a, b, c: jnp.ones((a, b, c)), input_signature=[size] * 3)
    middle = function(lambda a, b, c: build(a, b, c), input_signature=[size] * 3)
    assert function(lambda: middle(1, 2, 3))().shape == (1, 2, 3)
    assert function(lambda: middle(3, 2, 1))().shape == (3, 2, 1)


def test_an_unknown_rank_can_be_passed_to_a_fixed_one(xla):
    seen = []

    @function(input_signature=[ArraySpec([1])])
    def inner(x):
        seen.append(x.shape)
        return x + 1

    assert_close(function(lambda x: inner(x), input_signature=[ArraySpec(None)])(ones(1)), [2])
    assert seen == [(1,)]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ArraySpec(3), TypeError, "A shape is a sequence"),
        (lambda: ArraySpec([-1]), ValueError, "Write None"),
        (lambda: ArraySpec([1.5]), TypeError, "int, None or a name"),
        (lambda: ArraySpec([], "flaot32"), TypeError, "Did you mean `float32`"),
        (lambda: RaggedSpec([2, 3]), ValueError, "ragged shape has None"),
        (tracefn.ConcreteFunction, TypeError, "get_concrete_function"),
    ],
)
def test_bad_specs_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_variable_that_does_not_fit_its_spec_raises():
    f = tracefn.function(lambda a: a, input_signature=[tracefn.ArraySpec((), "int8")])
    assert f(tracefn.Variable(3)) == 3
    with pytest.raises(TypeError, match="out of that dtype's range"):
        f(tracefn.Variable(300))


def test_a_keyword_may_have_the_name_of_a_positional_only_parameter():
    x = jnp.ones(())
    concrete = tracefn.function(lambda a, /, **k: a - k["a"]).get_concrete_function(x, a=x)
    assert concrete(x, a=3 * x) == -2
