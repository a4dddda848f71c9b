"""Save the figures of the manual's pages, from their own code: ``python docs/build_figures.py``.

An image shows the last plot that a statement before it returned. The case studies save their own.
"""

import ast
import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from arviz_plots import PlotCollection

DOCS_DIRECTORY = Path(__file__).parent.resolve()
BLOCK_OR_IMAGE = re.compile(
    r"^```python\n(.*?)^```|^!\[[^]]*\]\((figures/[\w.]+)\)", re.DOTALL | re.MULTILINE
)


def save_figures(page: Path) -> None:
    """Run the code of `page` up to its last image, and save each image."""
    items = BLOCK_OR_IMAGE.findall(page.read_text(encoding="utf-8"))
    stop = max((index + 1 for index, (_, image) in enumerate(items) if image), default=0)
    namespace: dict[str, Any] = {}
    plots: list[PlotCollection] = []
    for code, image in items[:stop]:
        for statement in ast.parse(code).body:
            run = eval if isinstance(statement, ast.Expr) else exec
            if isinstance(result := run(ast.unparse(statement), namespace), PlotCollection):
                plots.append(result)
        if image:
            plots.pop().savefig(DOCS_DIRECTORY / image, dpi=100)


if __name__ == "__main__":
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for path in sorted(DOCS_DIRECTORY.glob("*.md")):
            save_figures(path)
