"""A notebook that mostly compiles, before and after a restart, under each kind of disk cache.

Each run is a new process. Its time is that of loading the extension and of the work, not of the
notebook's own imports.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from _timing import duration, print_machine

ROUNDS = 3
WORK = """
key, sizes = jax.random.key(0), [8, 32, 16, 4]
weights = list(map(jax.random.normal, jax.random.split(key, 3), zip(sizes, sizes[1:])))
data = jax.random.uniform(key, (64, 8))
def loss(weights, x):
    for w in weights: x = jax.nn.gelu(x @ w)
    return -jax.nn.log_softmax(x)[:, 0].mean()
@jax.jit
def step(weights, x):
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights, x))
for rows in (64, 32): weights = step(weights, data[:rows])
_ = float(loss(weights, data)), float(jnp.median(data)), jnp.linalg.svd(data)[1].tolist()
"""
KERNEL = """
import json, sys, time, jax, jax.numpy as jnp
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
shell.user_ns.update(jax=jax, jnp=jnp); jax.devices()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
started = time.perf_counter()
for cell in sys.argv[1:]: shell.run_cell(cell).raise_error()
seconds = time.perf_counter() - started
count = lambda ending: sum(event.endswith(ending) for event in events)
print(json.dumps([seconds, count("backend_compile_duration") - count("cache_hits")]))
"""
LOAD = "%load_ext tracefn"


def run(cells, **environment):
    """The seconds, and how often XLA compiled."""
    command = [sys.executable, "-c", KERNEL, *cells]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return json.loads(output.splitlines()[-1])


def one_round():
    with tempfile.TemporaryDirectory() as folder:
        theirs = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/theirs"}
        everything = {
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/everything",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        runs = {"No cache": run([WORK])}
        for when in ("first run", "after a restart"):
            runs[f"JAX's own cache, {when}"] = run([WORK], **theirs)
            runs[f"JAX's own, keeping everything, {when}"] = run([WORK], **everything)
            runs[f"tracefn, {when}"] = run([LOAD, WORK], TRACEFN_DISK_CACHE=f"{folder}/ours")
    return runs


def loading_with_many_entries():
    with tempfile.TemporaryDirectory() as folder:
        for number in range(10_000):
            Path(folder, f"jit_f-{number:064x}-cache").touch()
        pairs = [[run([LOAD], TRACEFN_DISK_CACHE=x)[0] for x in ("off", folder)] for _ in range(5)]
    off, on = map(statistics.median, zip(*pairs, strict=True))
    print(f"{LOAD}: {duration(off)} with the cache off, {duration(on)} with 10,000 entries")


def main():
    print_machine()
    rounds = [one_round() for _ in range(ROUNDS)]
    bare = statistics.median(runs["No cache"][0] for runs in rounds)
    for title, (_, compiles) in rounds[-1].items():
        seconds = statistics.median(runs[title][0] for runs in rounds)
        print(
            f"{title}: {duration(seconds)}, {seconds / bare:.3g}, {compiles} compiles", flush=True
        )
    loading_with_many_entries()


if __name__ == "__main__":
    main()
