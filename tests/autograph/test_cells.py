"""Control flow in the three forms of `%%tracefn`."""

import inspect
import traceback

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

BODY = """\
total = 0
for i in range(n):
    if i > 3:
        break
    total += i
"""


@pytest.fixture
def run(tmp_path):
    """Runs a cell in a fresh shell, and returns its last expression."""
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))

    def run_cell(cell):
        result = shell.run_cell(cell, store_history=True)
        result.raise_error()
        return result.result

    run_cell("%load_ext tracefn\nimport numpy as np\nn = np.int32(9)")
    yield run_cell
    run_cell("%unload_ext tracefn")
    shell.restore_sys_module_state()
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_the_header_form(run, capsys):
    run(f"%%tracefn f(n)\n{BODY}total")
    assert run("[int(f(np.int32(k))) for k in (0, 3, 9)], f.tracing_count") == ([0, 3, 6], 1)
    run("%tracefn ir f --stage python")
    assert "flow__.for_(" in capsys.readouterr().out


def test_the_def_form_with_a_helper_from_another_cell(run):
    run(
        "def helper(n):\n"
        + "".join(f"    {line}\n" for line in [*BODY.splitlines(), "return total"])
    )
    run("%%tracefn\nimport math\ndef f(n):\n    return helper(n) if n > 0 else math.floor(-0.5)")
    assert run("[int(f(np.int32(k))) for k in (0, 3, 9)], f.tracing_count") == ([-1, 3, 6], 1)


def test_the_run_form(run):
    run(f"%%tracefn\n{BODY}")
    assert run("int(total)") == 6
    run("n = np.int32(3)")
    run(f"%%tracefn\n{BODY}")
    assert run("int(total)") == 3


def test_a_scan_in_the_run_form(run):
    run("xs = np.arange(5.0)")
    assert run("%%tracefn\nbest = 0\nfor x in xs:\n    best = x if x > best else best\nbest") == 4
    assert run("float(x)") == 4


@pytest.mark.parametrize(
    "body",
    [
        "if n > 0:\n        n = n @ n",
        "while n > 0:\n        n = n @ n",
        "while n @ n > 0:\n        pass",
        "for i in range(n):\n        if i > 1:\n            break\n        n = n @ n",
        "n = n @ n if n > 0 else n",
        "n = n > 0 and n @ n",
        "n = 0 < n < n @ n",
        "def g():\n        pass\n        if n > 0:\n            n @ n\n    g()",
        "g = lambda: (\n        n @ n if n > 0 else n)\n    g()",
    ],
)
def test_each_frame_starts_where_ipython_takes_its_source_from(run, body):
    run(f"import tracefn\n@tracefn.function\ndef f(n):\n    pass\n    {body}\n    return n")
    with pytest.raises(ValueError, match="matmul") as caught:
        run("f(n)")
    steps = [s for s in traceback.walk_tb(caught.tb) if s[0].f_code.co_qualname[:2] in ("f", "f.")]
    for frame, line in steps:
        text = inspect.findsource(frame)[0]
        assert inspect.findsource(frame)[1] + 1 == frame.f_code.co_firstlineno <= line
        assert text[frame.f_code.co_firstlineno - 1].strip().startswith(("@", "def g", "g = "))
    assert "n @ n" in text[line - 1]
