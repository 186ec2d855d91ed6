"""Real Equinox, Flax and Optax values, with no adapters."""

import jax
import numpy as np

from support import assert_close, f32, last_causes, model_library
from tracefn import function

eqx, nn, optax = map(model_library, ["equinox", "flax.linen", "optax"])
TrainState = model_library("flax.training.train_state").TrainState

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
