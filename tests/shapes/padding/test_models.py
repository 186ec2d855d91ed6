"""Training steps written with Flax, Equinox and Optax pad, with batch and length independent."""

import jax
import jax.numpy as jnp

from shapes.padding.garbage import General, f32, i32
from support import model_library

eqx, nn, optax = map(model_library, ["equinox", "flax.linen", "optax"])

KEY = jax.random.key(0)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.9))


def training_step(predict, params):
    def step(x, labels):
        def loss(params):
            logits, state = predict(params, x)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels % 3).mean(), state

        outcome, grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, state = OPTIMIZER.update(grads, OPTIMIZER.init(params))
        return outcome, optax.apply_updates(params, updates), state

    return step


def assert_trains_exactly(model, inputs, labels):
    shape, dtype = inputs
    example = jnp.zeros([2 if isinstance(d, str) else d for d in shape], dtype)
    variables = jax.jit(model.init)(KEY, example)

    def predict(params, x):
        return model.apply(variables | {"params": params}, x, mutable="batch_stats", rngs=KEY)

    assert_step_pads(training_step(predict, variables["params"]), inputs, labels)


def assert_step_pads(step, inputs, labels):
    general = General(step, inputs, labels)
    assert general.sizes.conditions == ()
    general.assert_pads_exactly({"b": 8, "t": 16}, {"b": 5, "t": 9}, tolerance=1e-4)


def test_a_flax_cnn_with_batch_statistics_and_dropout():
    class Cnn(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3, 3))(x)))
            x = nn.Conv(4, (3, 3), feature_group_count=4)(nn.max_pool(x, (2, 2), (2, 2)))
            x = nn.avg_pool(x, (2, 2)).reshape(x.shape[0], -1)
            return nn.Dense(3)(nn.Dropout(0.5, deterministic=False)(x))

    assert_trains_exactly(Cnn(), f32("b", 6, 6, 2), i32("b"))


def test_flax_causal_attention():
    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(5, 8)(tokens % 5) + nn.Embed(16, 8)(jnp.arange(tokens.shape[1]))
            mask = nn.make_causal_mask(tokens)
            return nn.Dense(3)(nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(2)(x, mask=mask)))

    assert_trains_exactly(Transformer(), i32("b", "t"), i32("b", "t"))


def test_a_flax_recurrent_net():
    model = nn.Sequential([nn.RNN(nn.GRUCell(4)), lambda h: h[:, -1], nn.Dense(3)])
    assert_trains_exactly(model, f32("b", "t", 2), i32("b"))


def test_an_equinox_mlp():
    params, rest = eqx.partition(eqx.nn.MLP(4, 3, 8, 2, key=KEY), eqx.is_array)
    step = training_step(lambda p, x: (jax.vmap(eqx.combine(p, rest))(x), None), params)
    assert_step_pads(step, f32("b", 4), i32("b"))
