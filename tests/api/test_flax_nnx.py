"""Real Flax NNX models: their variables are written back, and carried through control flow."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import assert_close, f32, model_library
from tracefn import function
from tracefn.autograph import convert

nnx, optax = model_library("flax.nnx"), model_library("optax")
X = f32(np.linspace(-1, 1, 12).reshape(4, 3))


class Network(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear = nnx.Linear(3, 4, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def nnx_step(model, optimizer, x):
    loss, gradients = nnx.value_and_grad(lambda m: ((m(x) - 1) ** 2).mean())(model)
    optimizer.update(model, gradients)
    return loss


def test_an_nnx_step_gives_the_numbers_of_nnx_jit(xla):
    runs, f = [], function(nnx_step)
    for step in (f, nnx.jit(nnx_step)):
        model = Network()
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
        losses = [step(model, optimizer, X) for _ in range(4)]
        model.eval()
        losses.append(step(model, optimizer, X))
        runs.append((losses, jax.tree.leaves((model, optimizer))))
    assert_close(*runs, atol=1e-5)
    assert f.tracing_count == 2  # One for training, and one for evaluation.


def test_shared_flax_variables_stay_shared_also_through_nested_calls(xla):
    class Counter(nnx.Module):
        def __init__(self):
            self.count = nnx.Variable(jnp.zeros(()))

        @function
        def bump(self):
            self.count[...] += 1

    @function
    def both(a, b):
        a.bump(), b.bump()
        return a.count[...]

    a, b = Counter(), Counter()
    results = [both(a, a), both(a, a), both(a, b), both(a, b), both(a, a), both(b, a)]
    assert (results, a.count[...], b.count[...]) == ([2, 4, 5, 6, 8, 3], 9, 3)


def test_a_captured_nnx_model_is_not_stale():
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    f = function(lambda x: model(x))
    f(X), f(X)
    model.bias[...] = f32([5])
    assert_close(f(X), model(X))


def test_updating_a_flax_variable_that_is_also_captured_is_refused():
    captured, other = nnx.Variable(jnp.zeros(())), nnx.Variable(jnp.zeros(()))

    @function
    def f(passed):
        passed[...] += 1
        return captured[...]

    assert [f(other), f(other)] == [0, 0]
    with pytest.raises(ValueError, match=r"updates `passed`.*Use the argument throughout"):
        f(captured)


@pytest.mark.parametrize("wrap", [function, tracefn.jit])
def test_reading_a_passed_flax_variable_after_updating_it_as_a_capture_is_refused(wrap):
    captured, other = nnx.Variable(jnp.zeros(())), nnx.Variable(jnp.ones(()))

    @wrap
    def f(passed):
        captured[...] += 1
        return passed[...] * 2

    assert [f(other) for _ in range(4)] == [2] * 4
    with pytest.raises(ValueError, match="passed that container in `passed`"):
        f(captured)
    assert captured[...] == 4
    assert wrap(lambda _, passed: f(passed))(captured, other) == 2  # It is passed, but not read.


class Plain(nnx.Module):
    def __init__(self):
        self.n, self.rate = nnx.Variable(jnp.zeros(2)), 2
        self.drop = nnx.Dropout(0.5, rngs=nnx.Rngs(0))


class Graph(nnx.Module, pytree=False):
    def __init__(self):
        Plain.__init__(self)
        self.rows = [nnx.Variable(jnp.ones(2))]


def linked():
    model = Plain()
    model.child = Plain()
    model.child.parent = model
    return model


def bump(model):
    model.n[...] += getattr(model, "child", model).rate + model.drop(jnp.ones(2))


def evaluate(model):
    model.eval()
    bump(model)


def sow(model):
    model.sow(nnx.Intermediate, "seen", model.n[...] + 1)
    bump(model)


def grow(model):
    model.extra = nnx.Param(model.n[...] + 1)


def replace(model):
    model.n = nnx.Variable(model.n[...] + 1)


@pytest.mark.filterwarnings("ignore:Using .Module.sow:DeprecationWarning")
@pytest.mark.parametrize("wrap", [function, tracefn.jit])
@pytest.mark.parametrize("make", [Plain, Graph, linked])
@pytest.mark.parametrize("change", [bump, evaluate, sow, grow, replace])
def test_a_module_is_updated_as_under_nnx_jit(wrap, make, change):
    ours, theirs, traced, jitted = make(), make(), wrap(change), nnx.jit(change)
    for _ in range(3):
        traced(ours), jitted(theirs)
        assert_close(*(nnx.to_pure_dict(nnx.state(model)) for model in (ours, theirs)))
        assert ours.drop.deterministic == theirs.drop.deterministic
    assert make is not linked or ours.child.parent is ours


@pytest.mark.parametrize("wrap", [function, tracefn.jit])
@pytest.mark.parametrize("lift", [nnx.jit, nnx.remat, nnx.grad])
def test_it_composes_with_lifted_transformations(wrap, lift):
    def loss(model, x):
        return (model(x) ** 3).sum()

    models = [Network() for _ in range(3)]
    forms = lift(loss), lift(wrap(loss)), wrap(lift(loss))
    results = [(form(m, X), nnx.state(m)) for form, m in zip(forms, models, strict=True)]
    for result in results[1:]:
        assert_close(*map(jax.tree.leaves, (result, results[0])), rtol=1e-4, atol=1e-5)


def test_a_training_step_in_a_run_cell(nb):
    nb.run(
        "import optax\nfrom flax import nnx\n"
        "model = nnx.Linear(3, 1, rngs=nnx.Rngs(0)); before = model.kernel[...]\n"
        "opt = nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param)"
    )
    for _ in range(2):
        nb.run("%%tracefn\nopt.update(model, nnx.grad(lambda m: m(x).sum())(model))")
    assert_close((nb["before"] - nb["model"].kernel[...])[:, 0], [0, 2, 4])


def test_a_model_behind_a_graph_definition_is_not_stale():
    scale = 1.0

    class Scaled(nnx.Module):
        def __call__(self, x):
            return x * scale

    f, parts = function(lambda graph, state: nnx.merge(graph, state)(f32(1))), nnx.split(Scaled())
    assert f(*parts) == 1
    scale = 3.0
    assert f(*parts) == 3


class Noisy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm = nnx.BatchNorm(2, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x))


@pytest.mark.parametrize("iterations", [0, 3])
def test_flax_state_is_carried(iterations):
    def f(x, n):
        model = Noisy()
        for i in range(n):
            if i != 1:
                x = x + model(x)
        return x, model.norm.mean[...], model(x)

    x = jnp.arange(6.0).reshape(3, 2)
    actual = tracefn.function(f)(x, np.int32(iterations))
    for got, wanted in zip(actual, f(x, iterations), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_flax_model_is_trained_in_a_run_time_loop():
    def f(n):
        model = nnx.Linear(1, 1, rngs=nnx.Rngs(0), kernel_init=nnx.initializers.ones)
        for _ in range(n):
            gradient = nnx.grad(lambda model: model(jnp.ones(1)).sum() ** 2)(model)
            model.kernel[...] -= 0.25 * gradient["kernel"][...]
        return model.kernel[0, 0]

    assert tracefn.function(f)(np.int32(3)) == 0.125


def test_a_modules_control_flow_is_converted():
    class Flip(nnx.Module):
        def __call__(self, x):
            return x if x > 0 else -x

    helper = Flip()
    assert jax.jit(convert(helper))(np.float32(-2)) == 2
    assert function(lambda x: helper(x))(np.float32(-2)) == 2


def test_a_python_number_in_a_flax_variable_is_not_stale():
    @function
    def double(variable):
        variable.value = variable.value * 2

    variable = nnx.Variable(3)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # For `.value`.
        for _ in range(3):
            double(variable)
        assert variable.value == 24
