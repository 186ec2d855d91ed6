"""Random programs either pad exactly or are refused for a primitive that has no rule."""

import jax
import jax.numpy as jnp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax import lax

from shapes.padding.garbage import General, f32, i32

# Each step maps an i32[rows, columns] and i: i32[m] to another matrix. Integers make every
# comparison exact, and `through_floats` keeps to whole numbers for the same reason.


def through_floats(step):
    return lambda x, i: step((x % 7).astype(float), i).astype(int)


COVERED = {
    "square": lambda x, i: x * x + x.shape[0],
    "transpose": lambda x, i: x.T,
    "subtract max": lambda x, i: x - x.max(0),
    "argmin": lambda x, i: x + x.argmin(1, keepdims=True),
    "cumsum": lambda x, i: lax.cumsum(x, 0, reverse=True),
    "gram": lambda x, i: x @ x.T,
    "reverse": lambda x, i: x[::-1],
    "shift": lambda x, i: jnp.pad(x, ((1, 0), (0, 0)))[:-1],
    "double": lambda x, i: jnp.concatenate([x, x + 1]),
    "refold": lambda x, i: x.reshape(x.shape[::-1]),
    "look up": lambda x, i: x[i],
    "take or fill": lambda x, i: jnp.take_along_axis(x, x % 9 - 4, 1),
    "scatter": lambda x, i: x.at[i].add(i[:, None]),
    "scan": lambda x, i: lax.scan(lambda c, row: (3 * c + row, c), x[-1], x)[1],
    "cond": lambda x, i: lax.cond(x.sum() % 2 == 0, jnp.tril, jnp.negative, x),
    "noise": lambda x, i: x + jax.random.randint(jax.random.key(1), x.shape, 0, 9),
    "float product": through_floats(lambda x, i: x @ (x.T @ x)),
    "gradient": through_floats(lambda x, i: jax.grad(lambda y: (y[i] ** 2).sum() * y.sum())(x)),
    "sort": lambda x, i: jnp.sort(x, 0),
    "pool": lambda x, i: lax.reduce_window(x, 0, lax.add, (2, 2), (1, 1), "SAME"),
}
UNCOVERED = {
    "reduce_window": lambda x, i: lax.reduce_window(x, 1, lax.mul, (2, 2), (1, 1), "SAME"),
}
STEPS = COVERED | UNCOVERED
BUCKET_EDGES = st.sampled_from([1, 2, 3, 7, 8])


@settings(max_examples=30, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=4), BUCKET_EDGES, BUCKET_EDGES)
def test_random_programs_match_jit_or_are_refused(names, n, m):
    def program(floats, i):
        x = jnp.round(4 * floats - floats.max(0)).astype(int)
        for name in names:
            x = STEPS[name](x, i)
        return x, x.sum(), floats.mean()

    general = General(program, f32("n", "m"), i32("m"))
    if uncovered := [name for name in names if name in UNCOVERED]:
        assert general.refusal().startswith(f"`{uncovered[0]}` at line")
    else:
        general.assert_pads_exactly({"n": 8, "m": 8}, {"n": n, "m": m})
