"""Execute every notebook, and fail on any error.

    python notebooks/run.py [--save]

Set SVMBALANCE_NMES to the absolute path of nmesdata.txt, or the smoking study downloads it.
"""

import argparse
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": HERE}}
    NotebookClient(notebook, timeout=600, record_timing=False, resources=resources).execute()
    # Progress bars and warnings name local paths, so they go to the console and are not stored.
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                print(output.text, file=sys.stderr)
                cell.outputs.remove(output)
    return notebook


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--save", action="store_true", help="store the outputs in the notebooks")
    save = parser.parse_args().save
    for path in sorted(HERE.glob("*.ipynb")):
        print(path.name, flush=True)
        notebook = execute(path)
        if save:
            nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
