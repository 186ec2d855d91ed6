"""None of the project's notebooks may pass nbval for a wrong reason, or only on one machine."""

import json
import re
from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
UNSTABLE = re.compile(r"In ?\[\d+\]|ipykernel_\d+|\b0x[0-9a-f]{6,}|(?<![\w<])/(\w+/)+\w|[A-Z]:\\")
EXEMPT = re.compile(r"%tracefn (ir|compare|cache status|report .*--times)|%tracefn watch on")


def marks(cell):
    comments = re.findall(r"^\s*#\s*(?:NBVAL|PYTEST_VALIDATE)_(\w+)", cell.source, re.M)
    tags = [tag.removeprefix("nbval-") for tag in cell.metadata.get("tags", ())]
    return {mark.lower().replace("_", "-") for mark in comments + tags}


def faults(notebook):
    if "widgets" in notebook.metadata:
        yield "it holds widget state"
    for number, cell in enumerate(c for c in notebook.cells if c.cell_type == "code"):
        kinds = [output.get("name", output.output_type) for output in cell.outputs]
        saved = json.dumps(cell.outputs, ensure_ascii=False)
        for is_fault, fault in [
            (cell.execution_count is None, "has no execution count, so it is not compared"),
            ("skip" in marks(cell), "is skipped"),
            ("ignore-output" in marks(cell) and not EXEMPT.search(cell.source), "is not compared"),
            ("raises-exception" in marks(cell) and "error" not in kinds, "raises nothing"),
            ({"raises-exception", "ignore-output"} <= marks(cell), "may raise anything"),
            ("stderr" in kinds, "writes to stderr, as an unknown magic does"),
            ("widget-view" in saved, "holds a widget"),
            (UNSTABLE.search(saved.replace("\\\\", "\\")), "shows a path, an address or In[n]"),
        ]:
            if is_fault:
                yield f"cell {number} {fault}"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_relies_on_no_silent_pass(path):
    assert list(faults(nbformat.read(path, 4))) == []


def printed(text, name="stdout"):
    return {"outputs": [nbformat.v4.new_output("stream", name=name, text=text)]}


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"execution_count": None}, "no execution count"),
        ({"source": "# NBVAL_SKIP"}, "skipped"),
        ({"source": "# NBVAL_IGNORE_OUTPUT\n%tracefn why f"}, "not compared"),
        ({"metadata": {"tags": ["raises-exception"]}}, "raises nothing"),
        (printed("UsageError: no such magic", "stderr"), "stderr"),
        (printed("Cell In[3], line 2"), "In[n]"),
        (printed("at /home/someone/model.py"), "a path"),
    ],
)
def test_the_check_finds_each_kind(fields, fault):
    cell = nbformat.v4.new_code_cell(**{"execution_count": 1} | fields)
    (found,) = faults(nbformat.v4.new_notebook(cells=[cell]))
    assert fault in found


def test_the_tour_cuts_nothing_short():
    (tour,) = (path for path in NOTEBOOKS if path.stem == "tour")
    assert "…" not in tour.read_text()
