"""Runs a notebook in a real kernel, and prints each cell with what it shows."""

import sys
import textwrap
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient


def shown(output: Any) -> str:
    if output.output_type == "stream":
        return output.text
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    return output.data.get("text/plain", "")


def print_cell(cell: Any, **_: Any) -> None:
    if cell.cell_type == "markdown":
        print(f"\n{cell.source}\n")
        return
    print(textwrap.indent(cell.source, "│ ", lambda _: True))
    for output in cell.outputs:
        print(shown(output).rstrip())
    print(flush=True)


def main(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}})
    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            print_cell(client.execute_cell(cell, index))


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # A pipe on Windows could not take the arrows.
    main(Path(sys.argv[1]))
