"""Write a table of formatted cells as LaTeX or Markdown, with the user's text escaped."""

import re
from collections.abc import Callable, Collection

import pandas as pd

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"±": r"$\pm$", "\n": " "}
)
# An underscore between two letters or digits is literal in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|$&~]|<(?=\D)|\](?=\()|(?<![^\W_])_|_(?![^\W_])")
_FORMULA = re.compile(r"(\$[^$]+\$)")


def escape_latex(text: str) -> str:
    r"""Return LaTeX that displays `text` literally.

    >>> print(escape_latex("a_1 <5%"))
    a\_1 $<$5\%
    """
    # A bracket or an asterisk at the start of a row would be an argument of the line break.
    return "{}" * text.startswith(("[", "*")) + text.translate(_LATEX_ESCAPES)


def escape_markdown(text: str) -> str:
    r"""Return Markdown that displays `text` literally within a table cell.

    >>> print(escape_markdown("a_1|<b>"))
    a_1\|\<b>
    """
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text).replace("\n", " ")


def escape_cells(
    cells: pd.DataFrame, escape: Callable[[str], str], formula_labels: Collection[str]
) -> pd.DataFrame:
    """Escape every cell, header and row label, except the ``$...$`` in `formula_labels`."""

    def escape_label(label: object) -> str:
        parts = _FORMULA.split(str(label)) if label in formula_labels else [str(label)]
        # Odd positions hold the formulas.
        return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))

    escaped = cells.map(lambda cell: escape(str(cell)))
    return escaped.rename(index=escape_label, columns=lambda name: escape(str(name)))


def render_markdown(cells: pd.DataFrame, is_numeric: list[bool], show_index: bool) -> str:
    """Return a pipe table, in which the columns that `is_numeric` marks are aligned right."""
    columns = [[name, *values] for name, values in cells.items()]
    if show_index:
        columns, is_numeric = [["", *cells.index], *columns], [False, *is_numeric]
    padded = []
    for (header, *texts), is_right in zip(columns, is_numeric, strict=True):
        width = max(3, len(header), *map(len, texts))
        rule = "-" * (width - 1) + ":" if is_right else ":" + "-" * (width - 1)
        pad = str.rjust if is_right else str.ljust
        padded.append([pad(text, width) for text in (header, rule, *texts)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))
