"""Runs padded programs with the worst values in their padding, beside `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from tracefn._jaxprs.interpreter import evaluate_closed
from tracefn._shapes.padding import pad_program, why_not_paddable
from tracefn._shapes.symbolic import SymbolicSizes, evaluate_size

# These tests are mostly compiles, so they skip the passes that only tune machine code.
QUICK = {"xla_backend_optimization_level": 0}


def f32(*shape):
    return shape, np.float32


def i32(*shape):
    return shape, np.int32


def sample(rng, shape, dtype):
    """Integers fall on both sides of the bounds of any small array."""
    if np.issubdtype(dtype, np.integer):
        return rng.integers(-10, 11, shape).astype(dtype)
    return rng.normal(size=shape).astype(dtype)


def in_garbage(rng, x, shape):
    if np.issubdtype(x.dtype, np.integer):
        worst = [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, 0, 1]
    else:
        worst = [np.nan, np.nan, np.inf, -np.inf, 1e30]
    padded = rng.choice(np.array(worst, x.dtype), shape)
    padded[tuple(map(slice, x.shape))] = x
    return padded


def numbers(x):
    is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


class General:
    """A function traced once for all sizes. Each spec is a shape, with named sizes, and a dtype."""

    def __init__(self, fn, *specs):
        self.fn, self.specs = fn, specs
        self.names = sorted({d for shape, _ in specs for d in shape if isinstance(d, str)})
        self.sizes = SymbolicSizes(self.names)
        with self.sizes.watch():
            self.jaxpr = jax.make_jaxpr(fn)(*self._structs(self.sizes.dims))

    def _structs(self, sizes):
        return [
            jax.ShapeDtypeStruct(tuple(sizes.get(d, d) for d in shape), dtype)
            for shape, dtype in self.specs
        ]

    def refusal(self, names=None):
        return why_not_paddable(self.jaxpr, self.names if names is None else names)

    def assert_pads_exactly(self, buckets, *true_sizes, exact=None, tolerance=1e-5):
        exact, rng = exact or {}, np.random.default_rng(0)
        buckets = {name: size for name, size in buckets.items() if name in self.names}
        program = pad_program(self.jaxpr, buckets, exact)
        run = jax.jit(lambda *args: evaluate_closed(program, args), compiler_options=QUICK)
        for sizes in true_sizes:
            sizes = sizes | exact
            assert self.sizes.violation(sizes) is None
            args = [sample(rng, s.shape, s.dtype) for s in self._structs(sizes)]
            roomy = zip(args, self._structs(buckets | exact), strict=True)
            outputs = run(
                *(np.int32(sizes[name]) for name in sorted(buckets)),
                *(in_garbage(rng, x, struct.shape) for x, struct in roomy),
            )
            expected = jax.tree.leaves(jax.jit(self.fn, compiler_options=QUICK)(*args))
            for output, want, aval in zip(outputs, expected, self.jaxpr.out_avals, strict=True):
                assert tuple(evaluate_size(d, sizes) for d in aval.shape) == want.shape
                assert output.dtype == want.dtype
                assert jax.typeof(output).weak_type == jax.typeof(want).weak_type
                got, want = numbers(output)[tuple(map(slice, want.shape))], numbers(want)
                if np.issubdtype(want.dtype, np.inexact):
                    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                    np.testing.assert_allclose(got, want, tolerance, tolerance * scale)
                else:
                    np.testing.assert_array_equal(got, want)
