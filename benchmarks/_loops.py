"""Ordinary notebook loops, each as a user writes it and with one step jitted by hand.

`STEPS` in a cell stands for its number of iterations.
"""

from typing import NamedTuple


class Loop(NamedTuple):
    """A cell after its `setup`. `result` names what its forms must agree on."""

    setup: str
    cell: str
    steps: int
    result: str
    by_hand: str = ""


_MLP = """
import optax
rng = np.random.default_rng(0)
X = rng.normal(size=(1024, 16)); Y = np.sin(X).sum(1, keepdims=True)
def layer(m, n): return {"w": jnp.asarray(rng.normal(size=(m, n)) / m), "b": jnp.zeros(n)}
start = [layer(16, 64), layer(64, 64), layer(64, 1)]
def predict(params, x):
    for p in params[:-1]:
        x = jnp.tanh(x @ p["w"] + p["b"])
    return x @ params[-1]["w"] + params[-1]["b"]
def loss(params, x, y): return jnp.mean((predict(params, x) - y) ** 2)
opt = optax.adam(1e-3)
"""
_ADAM = """
def adam(params, grads, m, v, t, lr=1e-3, b1=0.9, b2=0.999):
    m = jax.tree.map(lambda m, g: b1 * m + (1 - b1) * g, m, grads)
    v = jax.tree.map(lambda v, g: b2 * v + (1 - b2) * g * g, v, grads)
    step = lambda p, m, v: p - lr * (m / (1 - b1**t)) / (jnp.sqrt(v / (1 - b2**t)) + 1e-8)
    return jax.tree.map(step, params, m, v), m, v
"""
_NNX = """
import optax
from flax import nnx
class Net(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(16, 64, rngs=rngs)
        self.norm = nnx.BatchNorm(64, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(64, 1, rngs=rngs)
    def __call__(self, x): return self.last(self.drop(nnx.relu(self.norm(self.first(x)))))
X = jax.random.normal(jax.random.key(0), (512, 16)); Y = X.sum(1, keepdims=True)
def loss(model, x, y): return jnp.mean((model(x) - y) ** 2)
model = Net(nnx.Rngs(0)); opt = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
"""

GAINS = {
    "The README's gradient descent": Loop(
        """x = jnp.linspace(-1, 1, 100)
def loss(w): return jnp.mean((w[0] * jnp.tanh(w[1] * x) - jnp.sin(2 * x)) ** 2)""",
        """w, history = jnp.ones(2), []
for step in range(STEPS):
    value, slope = jax.value_and_grad(loss)(w)
    w = w - 0.1 * slope
    history.append(float(value))""",
        3000,
        "history[-1]",
        """@jax.jit
def update(w):
    value, slope = jax.value_and_grad(loss)(w)
    return w - 0.1 * slope, value
w, history = jnp.ones(2), []
for step in range(STEPS):
    w, value = update(w)
    history.append(float(value))""",
    ),
    "Optax, minibatches by NumPy index": Loop(
        _MLP,
        """params = start; state = opt.init(params); history = []; rng = np.random.default_rng(1)
for i in range(STEPS):
    rows = rng.integers(0, 1024, 32)
    value, grads = jax.value_and_grad(loss)(params, X[rows], Y[rows])
    updates, state = opt.update(grads, state)
    params = optax.apply_updates(params, updates)
    history.append(float(value))""",
        2000,
        "history[-1]",
        """@jax.jit
def step(params, state, x, y):
    value, grads = jax.value_and_grad(loss)(params, x, y)
    updates, state = opt.update(grads, state)
    return optax.apply_updates(params, updates), state, value
params = start; state = opt.init(params); history = []; rng = np.random.default_rng(1)
for i in range(STEPS):
    rows = rng.integers(0, 1024, 32)
    params, state, value = step(params, state, X[rows], Y[rows])
    history.append(float(value))""",
    ),
    "Hand-written Adam, nested loops in a function, minibatches by slice": Loop(
        _MLP
        + _ADAM
        + """
X, Y = jnp.asarray(X), jnp.asarray(Y)
def train(params, steps):
    m = v = jax.tree.map(jnp.zeros_like, params)
    t = 0
    for epoch in range(steps // 32 + 1):
        for i in range(0, min(1024, steps * 32), 32):
            t += 1
            grads = jax.grad(loss)(params, X[i : i + 32], Y[i : i + 32])
            params, m, v = adam(params, grads, m, v, t)
    return params
""",
        "params = train(start, STEPS)",
        1500,
        "params[-1]['b'][0]",
        """step = jax.jit(lambda p, m, v, t, x, y: adam(p, jax.grad(loss)(p, x, y), m, v, t))
params = start; m = v = jax.tree.map(jnp.zeros_like, params); t = 0
for epoch in range(STEPS // 32 + 1):
    for i in range(0, 1024, 32):
        t += 1
        params, m, v = step(params, m, v, t, X[i : i + 32], Y[i : i + 32])""",
    ),
    "Flax NNX, updated in place": Loop(
        _NNX,
        """for i in range(STEPS):
    at = i % 16 * 32
    value, grads = nnx.value_and_grad(loss)(model, X[at : at + 32], Y[at : at + 32])
    opt.update(model, grads)""",
        600,
        "value",
        """@nnx.jit
def step(model, opt, x, y):
    value, grads = nnx.value_and_grad(loss)(model, x, y)
    opt.update(model, grads)
    return value
for i in range(STEPS):
    at = i % 16 * 32
    value = step(model, opt, X[at : at + 32], Y[at : at + 32])""",
    ),
    "A stencil with a forcing term": Loop(
        "start = jnp.zeros(256).at[128].set(1.0); dt = 0.01",
        """u, t = start, 0.0
for i in range(STEPS):
    u = u.at[1:-1].add(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]))
    u = u.at[0].set(jnp.sin(3 * t))
    t += dt""",
        10_000,
        "u.sum()",
        """@jax.jit
def step(u, t):
    u = u.at[1:-1].add(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]))
    return u.at[0].set(jnp.sin(3 * t))
u, t = start, 0.0
for i in range(STEPS):
    u = step(u, t)
    t += dt""",
    ),
    "A sampler with an `if` on an array": Loop(
        "def logp(x): return -0.5 * jnp.sum(x**2) - jnp.log1p(jnp.sum(x**4))",
        """key, x, kept, accepted = jax.random.key(0), jnp.zeros(4), [], 0
for i in range(STEPS):
    key, first, second = jax.random.split(key, 3)
    proposal = x + 0.5 * jax.random.normal(first, (4,))
    if jnp.log(jax.random.uniform(second)) < logp(proposal) - logp(x):
        x = proposal
        accepted += 1
    kept.append(x)""",
        10_000,
        "accepted",
        """@jax.jit
def step(key, x):
    key, first, second = jax.random.split(key, 3)
    proposal = x + 0.5 * jax.random.normal(first, (4,))
    return key, proposal, jnp.log(jax.random.uniform(second)) < logp(proposal) - logp(x)
key, x, kept, accepted = jax.random.key(0), jnp.zeros(4), [], 0
for i in range(STEPS):
    key, proposal, accept = step(key, x)
    if accept:
        x = proposal
        accepted += 1
    kept.append(x)""",
    ),
    "A `while` on an array, with `break`": Loop(
        "A = jnp.eye(64) * 2.001 - jnp.eye(64, k=1) - jnp.eye(64, k=-1); b = jnp.ones(64)",
        """x, error, n = jnp.zeros(64), 1.0, 0
while error > 1e-9:
    residual = b - A @ x
    x = x + 0.4 * residual / jnp.diag(A)
    error = jnp.linalg.norm(residual)
    n += 1
    if n == STEPS:
        break""",
        10_000,
        "x.sum()",
        """@jax.jit
def step(x):
    residual = b - A @ x
    error = jnp.linalg.norm(residual)
    return x + 0.4 * residual / jnp.diag(A), error > 1e-9
x, goes_on, n = jnp.zeros(64), True, 0
while goes_on:
    x, goes_on = step(x)
    n += 1
    if n == STEPS:
        break""",
    ),
    "Runge–Kutta through two helpers": Loop(
        """def field(t, y): return jnp.array([y[1], -jnp.sin(y[0]) + 0.1 * jnp.cos(0.7 * t)])
def rk4(f, t, y, dt):
    k1 = f(t, y); k2 = f(t + dt / 2, y + dt / 2 * k1)
    k3 = f(t + dt / 2, y + dt / 2 * k2); k4 = f(t + dt, y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)""",
        """y, path = jnp.array([1.0, 0.0]), []
for i in range(STEPS):
    y = rk4(field, i * 0.01, y, 0.01)
    path.append(y)""",
        3000,
        "y[0]",
        """step = jax.jit(lambda t, y: rk4(field, t, y, 0.01))
y, path = jnp.array([1.0, 0.0]), []
for i in range(STEPS):
    y = step(i * 0.01, y)
    path.append(y)""",
    ),
}

NO_GAINS = {
    "NumPy only": Loop(
        "",
        "u = np.ones(64)\nfor i in range(STEPS):\n    u = 0.5 * (u + np.roll(u, 1)) + 1e-3",
        100_000,
        "u[0]",
    ),
    "Python only, beside one JAX call": Loop(
        "",
        "total = 0\nfor i in range(STEPS):\n    total += i % 7\nx = jnp.sqrt(total)",
        10_000_000,
        "x",
    ),
    "A step that is already jitted": Loop(
        "step = jax.jit(lambda x: jnp.tanh(x) + 0.1); start = jnp.ones(8)",
        "x = start\nfor i in range(STEPS):\n    x = step(x)",
        100_000,
        "x[0]",
    ),
    "A growing array": Loop(
        "start = jnp.ones(1)",
        "x = start\nfor i in range(STEPS):\n    x = jnp.append(x, x[-1] * 0.9)",
        60,
        "x.sum()",
    ),
    "A plot": Loop(
        "import matplotlib; matplotlib.use('agg'); import matplotlib.pyplot as plt\n"
        "x = jnp.linspace(0, 6, 200)",
        "for k in range(STEPS):\n    plt.plot(x, jnp.sin(k * x))\nplt.gcf().canvas.draw()",
        20,
        "k",
    ),
}
