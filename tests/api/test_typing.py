"""Type checkers see a Function as they saw its body."""

import subprocess
import sys

import pytest

PROGRAM = """
import tracefn

@tracefn.function
def bare(x: int, *, name: str = "") -> bytes: return b""

@tracefn.function(pad=True)
def with_options(x: float) -> str: return ""

class Model:
    @tracefn.function
    def step(self, x: int) -> bytes: return b""

bare(1, name="a").hex(), with_options(1.0).upper(), Model().step(1).hex(), bare.tracing_count + 1
bare("one")  # wrong
with_options(1.0).hex()  # wrong
Model().step()  # wrong
tracefn.function(pad="yes")  # wrong
"""


@pytest.mark.slow
def test_mypy_flags_the_wrong_lines_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, output
