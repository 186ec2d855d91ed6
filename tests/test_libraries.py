"""Real Equinox, Flax and Optax values, with no adapters."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState

from support import assert_close, f32, last_causes
from tracefn import function

X = f32(np.linspace(-1, 1, 12).reshape(4, 3))
KEY = jax.random.key(0)


def test_an_equinox_model_trains_and_its_python_fields_stay_python(xla):
    class Net(eqx.Module):
        mlp: eqx.nn.MLP
        dropout: eqx.nn.Dropout

        @function
        def predict(self, x, key):
            return self.dropout(jax.vmap(self.mlp)(x), key=key)

    optimizer = optax.adam(0.1)

    def step(model, state, key):
        gradients = eqx.filter_grad(lambda m: (m.predict(X, key) ** 2).mean())(model)
        updates, state = optimizer.update(gradients, state)
        return eqx.apply_updates(model, updates), state

    model = Net(eqx.nn.MLP(3, 2, 4, 1, key=KEY), eqx.nn.Dropout(0.25))
    ours = theirs = model, optimizer.init(eqx.filter(model, eqx.is_array))
    f = function(step)
    for _ in range(3):
        ours, theirs = f(*ours, KEY), step(*theirs, KEY)
    assert_close(ours, theirs, atol=1e-5)
    assert (type(ours[0].dropout.p), ours[0].dropout.inference, f.tracing_count) == (
        float,
        False,
        1,
    )
    assert function(eqx.nn.inference_mode)(model).dropout.inference is True


def linen_state():
    model = nn.Dense(2)
    params = model.init(KEY, X)
    return TrainState.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.1))


def linen_step(state):
    gradients = jax.grad(lambda params: (state.apply_fn(params, X) ** 2).mean())(state.params)
    return state.apply_gradients(grads=gradients)


def test_a_train_state_settles_within_two_traces(xla):
    f = function(linen_step)
    ours = theirs = linen_state()
    for _ in range(6):
        ours, theirs = f(ours), linen_step(theirs)
    assert_close(ours.params, theirs.params)
    assert (ours.step, f.tracing_count) == (6, 2)


def test_a_rebuilt_optimiser_is_named():
    f, state = function(linen_step), linen_state()
    f(state), f(state.replace(tx=optax.sgd(0.1)))
    assert [cause[:2] for cause in last_causes(f)] == [("static_field", "state.tx")]


def test_linen_modules_work_passed_or_captured_and_are_not_stale():
    activation = nn.relu

    class Net(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            return activation(nn.Dense(self.width)(x))

    model = Net(2)
    params = model.init(KEY, X)
    passed, captured = (
        function(lambda m: m.apply(params, X)),
        function(lambda: model.apply(params, X)),
    )
    for chosen in (nn.relu, nn.relu, nn.tanh):
        activation = chosen
        assert_close(passed(model), model.apply(params, X))
        assert_close(captured(), model.apply(params, X))
    assert passed.tracing_count == captured.tracing_count == 2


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


def test_a_change_to_an_nnx_models_structure_is_refused():
    def grow(model):
        model.extra = nnx.Param(jnp.ones(1))

    def replace(model):
        model.linear.kernel = nnx.Param(model.linear.kernel[...] + 1)

    for change in (grow, replace):
        with pytest.raises(ValueError, match="changes its argument `model"):
            function(change)(Network())


def test_a_model_behind_a_graph_definition_is_not_stale():
    scale = 1.0

    class Scaled(nnx.Module):
        def __call__(self, x):
            return x * scale

    f, parts = function(lambda graph, state: nnx.merge(graph, state)(f32(1))), nnx.split(Scaled())
    assert f(*parts) == 1
    scale = 3.0
    assert f(*parts) == 3
