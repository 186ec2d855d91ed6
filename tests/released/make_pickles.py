"""The source of `pickles.pickle` and `offered.json`, which commit 8317381 wrote with JAX 0.10.2.

Every release must load them as they are, so never write them again. This shows what is in them.
"""

import dataclasses
import json
import operator
import pickle
import tempfile
from pathlib import Path

import jax.numpy as jnp
from IPython.core.interactiveshell import InteractiveShell

import tracefn
from released.offered import magic_words, public_names, returned_values


@dataclasses.dataclass
class Point:
    x: object


def values():
    double = tracefn.function(
        operator.mul, input_signature={"a": tracefn.ArraySpec(["n"])}, dynamic="b", max_traces=3
    )
    add = tracefn.function(operator.add)
    add(jnp.ones(2), 1), add(jnp.ones(2, "int32"), 1)
    locate = tracefn.function(lambda x: Point(x))
    locate(jnp.ones(1))
    with tempfile.TemporaryDirectory() as folder:
        tracefn.save(locate, f"{folder}/saved")
        record = tracefn.load(f"{folder}/saved")(jnp.ones(1))
    returned = returned_values()
    return {
        "variable": tracefn.Variable([1.0, 2.0], trainable=False, name="w"),
        "function": double,
        "specs": [
            tracefn.ArraySpec(("batch", 3), "int32", name="x"),
            tracefn.RaggedSpec((2, None)),
            tracefn.SparseSpec((2, 2)),
        ],
        "ragged": tracefn.RaggedArray.from_rows([[1.0, 2.0], [], [3.0]]),
        "events": add.events,
        "fix": add.fixes()[0],
        "record": record,
        "errors": [
            kind("why")
            for kind in (
                tracefn.BudgetError,
                tracefn.CancelledError,
                tracefn.CheckError,
                tracefn.FrozenValueWarning,
                tracefn.RetracingWarning,
            )
        ],
        "status": tracefn.disk_cache.Status(False, "cache", 0, 0, 1),
        "returned": {name: value for name, value in returned.items() if name != "watch()"},
    }


if __name__ == "__main__":
    folder, shell = Path(__file__).parent, InteractiveShell.instance()
    shell.run_line_magic("load_ext", "tracefn")
    offered = {"names": public_names(), "magics": magic_words(shell)}
    lines = json.dumps(offered).replace("]], ", "]],\n").replace('null, "', 'null,\n"')
    (folder / "offered.json").write_text(lines + "\n")
    options = values()["function"]._definition.options
    (folder / "pickles.pickle").write_bytes(pickle.dumps(values() | {"options": options}))
