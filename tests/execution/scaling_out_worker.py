"""A data-parallel training step. As a script it is one process of a `jax.distributed` job."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tracefn

STEPS = 3


def problem():
    """Starting weights, and one batch for each step."""
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape).astype(np.float32) for shape in ((3, 5), (5,))]
    xs = random.normal(size=(STEPS, 8, 3)).astype(np.float32)
    return weights, [(x, x.sum(axis=1)) for x in xs]


def loss(weights, x, y):
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


def train(replicate, split, **options):
    """The step, its Variables and each step's loss. The two callables place the arrays."""
    weights, batches = problem()
    variables = [tracefn.Variable(replicate(w)) for w in weights]

    @tracefn.function(**options)
    def step(x, y):
        value, gradients = tracefn.value_and_grad(lambda: loss(variables, x, y), variables)()
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.assign_sub(0.1 * gradient)
        return value

    return step, variables, [float(step(split(x), split(y))) for x, y in batches]


def main(port, process):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh = Mesh(jax.devices(), ("data",))

    def placer(*axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    report = {"devices": [jax.local_device_count(), jax.device_count()]}
    for mode, jit_compile in (("xla", True), ("op_by_op", False)):
        step, variables, losses = train(placer(), placer("data"), jit_compile=jit_compile)
        weights = [variable.numpy().tolist() for variable in variables]
        report[mode] = {"losses": losses, "weights": weights, "traces": step.tracing_count}
    counts = tracefn.Variable(placer("data")(np.arange(4)))
    bump = tracefn.function(lambda: counts.assign_add(5).sum())
    report["sums"] = [int(bump()), int(bump())]
    report["own_shards"] = [int(s.data[0]) for s in counts.read_value().addressable_shards]
    report["repr"] = repr(counts)
    print(json.dumps(report))
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
