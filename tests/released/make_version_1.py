"""The source of `version_1.tracefn`, saved with JAX 0.10.2, and `version_1_jax_0_7.tracefn`.

Every release must open those as they are, so never write them again. This shows what is in them.
"""

import collections
import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np

import tracefn
from tracefn import ArraySpec

Batch = collections.namedtuple("Batch", "x key")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Summary:
    total: jax.Array
    unit: str = dataclasses.field(metadata={"static": True})


def main(path):
    w = tracefn.Variable([1.0, 2.0], name="w")
    calls = tracefn.Variable(0, trainable=False, name="calls")
    bias, seed = jnp.asarray(0.5), jax.random.key(7)

    @tracefn.function(input_signature={"x": ArraySpec(("batch", 2))})
    def predict(x, scale=2.0):
        tracefn.check(x >= 0, "x must not be negative")
        calls.assign_add(1)
        return (x @ w + bias).sum() * (scale if x.shape[0] != 3 else -1)

    @tracefn.function(dynamic=("step",))
    def summarise(batch, into, step=1, unit="m"):
        into.assign_add(step)
        same = jax.random.bits(batch.key) == jax.random.bits(seed)
        return {"summary": Summary(batch.x.values.sum(), unit), "same_key": same, "rows": 2}

    @tracefn.function(input_signature=[ArraySpec(("n",))])
    def compound(x):
        return x[0] * (1 + 1 / x.shape[0]) ** x.shape[0]

    rows = tracefn.RaggedSpec((2, None), "int32")
    summarise.get_concrete_function(Batch(rows, seed), tracefn.Variable(0))
    flat = tracefn.function(lambda b, a: b[0] - b[1] * a * w[1])
    pair = [ArraySpec(()), ArraySpec(())]
    concrete = flat.get_concrete_function(pair, np.float32(0))
    functions = {"predict": predict, "summarise": summarise, "compound": compound}
    tracefn.save({**functions, "flat": concrete}, path)


if __name__ == "__main__":
    main(sys.argv[1])
