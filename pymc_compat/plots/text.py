"""Format titles and labels, and escape the names in them."""

import html
import re
from typing import Any

# Longer titles would overlap the adjacent panel at the default size.
MAX_TITLE_LENGTH = 36
_MARKUP_START = re.compile(r"[$<]")


class Markup(str):
    """Text for the backend to interpret, such as a formula from a user's labeller."""


def escape_text(text: object, backend: str) -> str:
    r"""Escape `text` so that the backend displays it literally, unless it is `Markup`.

    >>> print(escape_text("$5 <b>", "matplotlib"), escape_text("$5 <b>", "plotly"))
    \$5 <b> &#36;5 &lt;b&gt;
    """
    if isinstance(text, Markup) or backend == "none":
        return str(text)
    if backend == "matplotlib":
        return str(text).replace("$", r"\$")
    if backend == "plotly":
        return html.escape(str(text), quote=False).replace("$", "&#36;")
    # Bokeh has no escape syntax, so a zero-width word joiner splits each formula delimiter.
    return re.sub(r"\$(?=\$)|\\(?=[\[(])", "\\g<0>\u2060", str(text))


def format_title(label: str, text: str) -> str:
    """Return `text` as `Markup` if a labeller added markup to `label`; else shorten it if long."""
    if _MARKUP_START.search(text) and not _MARKUP_START.search(label):
        return Markup(text)
    half = MAX_TITLE_LENGTH // 2
    return text if len(text) <= MAX_TITLE_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def apply_labeller(label: str, labeller: Any) -> str:
    """Apply a labeller to the variable name in a row label, which has no dimension names."""
    name, *suffix = label.partition("[")
    return label if labeller is None else "".join([labeller.var_name_to_str(name) or "", *suffix])


def format_row_title(label: str, labeller: Any) -> str:
    """Return the title for a row of a result table."""
    return format_title(label, apply_labeller(label, labeller))
