"""Source is found, and names are the user's own, where the code is in no ordinary file."""

import ast
import subprocess
import sys

import tracefn
from support import f32, last_causes

SOURCE = """
import tracefn, numpy as np
_gain = 2.0
def _helper(x):
    return x * _gain if x > 0 else -x
f = tracefn.function(lambda x: _helper(x))
"""


def test_python_dash_c():
    calls = "f(np.float32(1)); _gain = 3.0; print(f(np.float32(1)))"
    shown = subprocess.check_output([sys.executable, "-c", SOURCE + calls, "extra"], text=True)
    assert shown == "3.0\n"


def test_names_that_the_host_makes_private_to_a_cell(tmp_path):
    """As marimo does, which compiles the changed tree under the name of the unchanged text."""
    (path := tmp_path / "cell.py").write_text(SOURCE)
    tree, names = ast.parse(SOURCE), {"__name__": "__main__"}
    for node in ast.walk(tree):
        for field in ("id", "name"):
            if getattr(node, field, "").startswith("_"):
                setattr(node, field, f"_cell_Ab{getattr(node, field)}")
    exec(compile(tree, str(path), "exec"), names)
    constant = tracefn.function(names["_cell_Ab_helper"], assume_constant="_gain")
    assert names["f"](f32(1)) == constant(f32(1)) == 2
    names["_cell_Ab_gain"] = 3.0
    assert (names["f"](f32(1)), constant(f32(1))) == (3, 2)
    assert last_causes(names["f"]) == [("guard", "_gain", "2.0", "3.0")]
