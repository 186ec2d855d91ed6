"""Captures, Variables and checks in a loaded function, and what can be built on top of one."""

import concurrent.futures
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracefn
from tracefn import ArraySpec, Variable

X = np.array([1.0, 2.0, 3.0], np.float32)
on_vectors = tracefn.function(input_signature=[ArraySpec((3,))])


def test_the_functions_of_one_file_share_their_own_copy_of_a_variable(reloaded, path):
    total, frozen = Variable(1.0, name="total"), Variable(2.0, trainable=False, name="frozen")
    add = on_vectors(lambda x: total.assign_add(x.sum()))
    add(X)
    loaded = reloaded({"add": add, "read": tracefn.function(lambda: total * frozen)})
    assert [loaded["add"](X), loaded["read"](), total.numpy()] == [13, 26, 7]
    (copy,) = loaded["read"].trainable_variables
    assert (copy.name, len(loaded["read"].variables)) == ("total", 2)
    copy.assign(0.0)
    assert [loaded["add"](X), tracefn.load(path)["read"]()] == [6, 14]


def test_variables_created_by_the_first_trace_are_saved(reloaded):
    made = []

    @on_vectors
    def lazy(x):
        if not made:
            made.append(Variable(2 * x))
        return made[0] * x

    lazy(X)
    assert_array_equal(reloaded(lazy)(-X), -2 * X * X)


def test_a_first_trace_made_for_a_save_sets_up_its_variables_for_good(reloaded):
    made = []

    @on_vectors
    def lazy(x):
        if not made:
            made.append(Variable(3.0))
            with tracefn.init_scope():
                made[0].assign(10.0)
        return made[0] * x

    assert_array_equal([reloaded(lazy)(X), lazy(X)], [10 * X] * 2)


def test_passed_variables_are_updated_and_their_aliasing_must_match(reloaded):
    @tracefn.function
    def bump(a, b):
        a.assign_add(1.0)
        return b * 1

    bump(Variable(0.0), Variable(0.0))
    v, w = Variable(5.0), Variable(10.0)
    apart = reloaded(bump)
    assert [apart(v, w), v.numpy()] == [10, 6]
    with pytest.raises(TypeError, match="`a` and `b` were traced as different Variables"):
        apart(v, v)
    bump(w, w)
    assert reloaded(bump)(v, v) == 7


def test_a_variable_that_is_passed_and_captured_sees_both_writes(reloaded):
    own = Variable(1.0)

    @tracefn.function
    def bump(v):
        v.assign_add(1.0)
        return own * 1

    bump(Variable(0.0))
    loaded = reloaded(bump)
    with pytest.raises(TypeError, match="`v` is also captured"):
        loaded(loaded.variables[0])
    assert bump(own) == 2
    loaded = reloaded(bump)
    assert [loaded(loaded.variables[0]), loaded(Variable(0.0))] == [3, 3]


def test_a_key_in_a_variable_advances_as_the_original_does(reloaded):
    state = Variable(jax.random.key(0))

    @tracefn.function
    def draw():
        key, rest = jax.random.split(state.read_value())
        state.assign(rest)
        return jax.random.bits(key)

    loaded = reloaded(draw)
    assert [loaded(), loaded()] == [draw(), draw()]


def test_concurrent_calls_lose_no_update(reloaded):
    count = Variable(0)
    loaded = reloaded(tracefn.function(lambda: count.assign_add(1)))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: int(loaded()), range(200)))
    assert sorted(results) == list(range(1, 201))


def test_a_failed_check_raises_and_changes_no_variable(reloaded, xla):
    calls = Variable(0)

    @on_vectors
    def root(x):
        calls.assign_add(1)
        tracefn.check(x >= 0, "must not be negative")
        return jnp.sqrt(x).sum()

    loaded = reloaded(root)
    for call in (loaded, tracefn.function(lambda x: loaded(x) + 1), jax.grad(loaded)):
        with pytest.raises(tracefn.CheckError, match=r"(?s)must not be negative.*in .*root"):
            call(-X)
        call(X)
    assert loaded.variables[0].numpy() == 3


def test_a_function_is_saved_as_it_is_now_and_a_concrete_one_as_it_was(reloaded):
    options = {"scale": 2.0}
    f = on_vectors(lambda x: x * options["scale"])
    concrete = f.get_concrete_function()
    options["scale"] = 3.0
    loaded = reloaded({"now": f, "then": concrete})
    assert_array_equal([loaded["now"](X), loaded["then"](x=X)["output_0"]], [3 * X, 2 * X])
    assert (f.tracing_count, f.concrete_functions) == (1, [concrete])


def test_a_held_trace_gains_no_size_from_a_body_that_has_changed(reloaded):
    options = {"offset": 2.0}
    f = tracefn.function(lambda x: x.sum() + options["offset"])
    concrete = f.get_concrete_function(ArraySpec((None,)))
    options["offset"] = 3.0
    loaded = reloaded(concrete)
    assert loaded(x=X) == {"output_0": 8}
    with pytest.raises(TypeError, match="a size is 0"):
        loaded(x=X[:0])


def test_replaced_captures_are_the_ones_saved(reloaded):
    table = jnp.asarray(X)
    concrete = on_vectors(lambda x: x + table).get_concrete_function()
    concrete.set_captures([10 * X])
    assert_array_equal(reloaded(concrete)(x=X)["output_0"], 11 * X)


def test_gradients_reach_arguments_and_variables_at_any_size(reloaded):
    w = Variable(X)

    def loss(x, labels):
        return jnp.mean((jax.nn.relu(x @ w) - labels) ** 2)

    specs = [ArraySpec(("n", 3)), ArraySpec(("n",), "int32")]
    loaded = reloaded(tracefn.function(loss, input_signature=specs))
    x, labels = np.float32([[1, 0, 1], [-1, 0, 0]]), np.int32([1, 2])
    assert_allclose(jax.grad(loaded)(x, labels), jax.grad(loss)(x, labels), rtol=1e-5)
    assert_allclose(tracefn.grad(loaded, loaded.variables)(x, labels), [[3, 0, 3]], rtol=1e-5)


def test_an_unused_output_does_not_spoil_a_gradient(reloaded):
    loaded = reloaded(on_vectors(lambda x: (x.sum(), jnp.sqrt(x - 1))))
    assert_array_equal(jax.grad(lambda x: loaded(x)[0])(X), [1, 1, 1])
    both = jax.grad(lambda x: loaded(x)[0] + loaded(x)[1].sum())(X + 1)
    assert_allclose(both, 1 + 0.5 / np.sqrt(X), rtol=1e-5)


def test_each_of_a_few_arrays_has_its_own_gradient(reloaded):
    f = tracefn.function(lambda x: (2 * x, *[jnp.sqrt(x - 1)] * 4))
    f.get_concrete_function(X)
    loaded = reloaded(f)
    assert_array_equal(jax.grad(lambda x: loaded(x)[0].sum())(X), [2, 2, 2])


def test_outputs_that_share_a_gradient_are_differentiated_together_or_refused(reloaded):
    f = tracefn.function(lambda x: (x.sum(), 2 * x, *[jnp.sqrt(x - 1)] * 16))
    f.get_concrete_function(X)
    loaded = reloaded(f)
    assert_array_equal(jax.grad(lambda x: loaded(x)[0])(X), [1, 1, 1])
    everything = jax.grad(lambda x: sum(loaded(x)[1:]).sum())(X + 1)
    assert_allclose(everything, 2 + 8 / np.sqrt(X), rtol=1e-5)
    with pytest.raises(TypeError, match="17 of them share one saved gradient, and only 1 of"):
        jax.grad(lambda x: loaded(x)[1].sum())(X)


def test_a_gradient_that_the_file_lacks_is_an_error(reloaded):
    @on_vectors
    def grow(x):
        return jax.lax.while_loop(lambda y: y < 50, lambda y: y * 2, x.sum()), (x**3).sum()

    loaded = reloaded(grow)
    assert loaded(X) == (96, 36)
    with pytest.raises(TypeError, match=r"`grow` cannot be differentiated.*while_loop"):
        jax.grad(lambda x: loaded(x)[0])(X)
    first = jax.grad(lambda x: loaded(x)[1])
    assert_allclose(first(X), 3 * X**2)
    with pytest.raises(TypeError, match="only first derivatives"):
        jax.grad(lambda x: first(x).sum())(X)


def test_it_runs_under_jit_and_vmap(reloaded):
    loaded = reloaded(on_vectors(lambda x: (x**2).sum()))
    batch = np.stack([X, 2 * X])
    assert_array_equal(jax.jit(jax.vmap(loaded))(batch), [14, 56])
    assert_array_equal(jax.vmap(jax.grad(loaded))(batch), 2 * batch)
    assert_array_equal(jax.grad(lambda xs: jax.vmap(loaded)(xs).sum())(batch), 2 * batch)


def test_plain_jit_and_vmap_never_freeze_or_corrupt_its_variables(reloaded):
    total = Variable(0.0, name="total")
    loaded = reloaded(on_vectors(lambda x: total.assign_add(x.sum())))
    for call in (lambda: jax.jit(loaded)(X), lambda: jax.vmap(loaded)(np.stack([X, X]))):
        with pytest.raises(TypeError, match="Variable `total`"):
            call()
    assert loaded(X) == 6


def test_a_function_that_nests_one_trains_it_and_can_be_saved_in_turn(reloaded, xla):
    w = Variable(X)
    loaded = reloaded(on_vectors(lambda x: ((w - x) ** 2).sum()))
    (weights,) = loaded.variables

    @on_vectors
    def step(x):
        return weights.assign_sub(0.25 * tracefn.grad(loaded, weights)(x))

    assert_allclose([step(0 * X), step(0 * X)], [X / 2, X / 4])
    assert step.tracing_count == 1
    assert_allclose(reloaded(step)(0 * X), X / 8)


def test_a_general_function_can_nest_one(reloaded, xla):
    any_vector = tracefn.function(input_signature=[ArraySpec((None,))])
    loaded = reloaded(any_vector(lambda x: x.sum() * (2 if x.shape[0] == 3 else 1)))
    outer = any_vector(lambda x: loaded(x) + 1)
    assert [outer(X[:2]), outer(X)] == [4, 13]


def test_a_function_follows_a_name_that_is_loaded_anew(reloaded, xla):
    """The files have equal names and types, so only their programs and captures tell them apart."""

    def model(operation, table):
        return reloaded(on_vectors(lambda x: operation(x, table)))

    loaded = None
    outer = tracefn.function(lambda x: loaded(x))
    for operation, table in [(jnp.add, X), (jnp.subtract, X), (jnp.subtract, 5 * X)]:
        loaded = model(operation, table)
        assert_array_equal([outer(X), outer(X)], [operation(X, table)] * 2)
    assert outer.tracing_count == 3


def test_it_runs_on_the_device_of_its_arguments(reloaded):
    table, device = jnp.asarray(X), jax.devices("cpu")[2]
    loaded = reloaded(on_vectors(lambda x: jnp.linalg.solve(jnp.diag(table), x)))
    result = loaded(jax.device_put(X, device))
    assert result.devices() == {device}
    assert_allclose([result, loaded(X)], 1, rtol=1e-6)


def test_functions_share_an_executable_only_around_the_same_loaded_program(reloaded):
    double, triple = (reloaded(on_vectors(lambda x, by=by: x * by)) for by in (2, 3))
    compiles = []
    for inner, by, scale in [
        (double, 2, 1.5),
        (double, 2, 2.5),
        (triple, 3, 2.5),
        (double, 2, 4.0),
    ]:
        outer = tracefn.function(lambda x, inner=inner, scale=scale: inner(x) * scale)
        assert_array_equal(outer(X), X * by * scale)
        compiles.append(outer.compile_count)
    assert compiles == [1, 1, 1, 0]


def test_the_variables_of_a_methods_pytree_and_of_a_default_are_listed(reloaded):
    bias = Variable(1.0, name="bias")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        w: Variable

        @tracefn.function
        def predict(self, x, b=bias):
            return (self.w * x + b).sum()

    model = Model(Variable(2.0, name="w"))
    model.predict(X)
    loaded = reloaded(model.predict)
    variables = sorted(loaded.trainable_variables, key=lambda variable: variable.name)
    assert [variable.name for variable in variables] == ["bias", "w"]
    assert_array_equal(tracefn.grad(loaded, variables)(X), [3, 6])
