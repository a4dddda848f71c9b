"""Text and HTML for numbers, name lists and result tables."""

import html
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# The sentences and tables of a result's display, in order.
type DisplayParts = Iterable[str | pd.DataFrame]

_TABLE_STYLE: dict[str, Any] = {
    "float_format": "{:.3g}".format,
    "max_rows": 30,
    "index_names": False,
}


def format_names(items: Iterable[object], limit: int = 10) -> str:
    """List the first `limit` items, and count the others.

    >>> format_names("abcd", limit=2)
    'a, b and 2 more'
    """
    names = [str(item) for item in items]
    listed = ", ".join(names[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"


def format_count(count: int, noun: str = "parameter") -> str:
    """Write a count with its noun in the singular or plural.

    >>> format_count(1200, "row")
    '1,200 rows'
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_mean(mean: float, sd: float) -> str:
    """Write `mean` with enough digits to resolve a tenth of `sd`."""
    digits = 2 + math.ceil(math.log10(abs(mean) / sd)) if 0 < sd < abs(mean) < math.inf else 3
    return f"{mean:.{digits}g}"


def format_p_value(p_value: float) -> str:
    """Write a p-value to three decimals, which is the resolution of a few thousand draws."""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_estimate(value: float, error: float) -> str:
    """Write `value` to the second significant digit of `error`.

    >>> format_estimate(0.12345, 0.0123), format_estimate(0.5, 0)
    ('0.123 ±0.012', '0.5')
    """
    if not 0 < error < math.inf:
        return f"{value:.3g}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{decimals}f} ±{error:.{decimals}f}"


def format_table(table: pd.DataFrame, formats: Mapping[str, str]) -> pd.DataFrame:
    """Format the non-blank columns that `formats` names. The format "p" is `format_p_value`."""
    cells = {
        name: [
            format_p_value(value) if spec == "p" else format(value, spec) for value in table[name]
        ]
        for name, spec in formats.items()
        if name in table and (table[name] != "").any()
    }
    if {"mean", "sd"} <= cells.keys():
        cells["mean"] = list(map(format_mean, table["mean"], table["sd"], strict=True))
    return table[[]].assign(**cells)


def render_text(parts: DisplayParts, **style: Any) -> str:
    """Render each part on separate lines. `style` is passed to ``DataFrame.to_string``."""
    texts = (
        part if isinstance(part, str) else part.to_string(**_TABLE_STYLE | style) for part in parts
    )
    return "\n".join(map(str.rstrip, "\n".join(texts).splitlines()))


def render_html(parts: DisplayParts, **style: Any) -> str:
    """Render escaped HTML that MathJax skips. `style` is passed to ``DataFrame.to_html``."""
    elements = (
        f"<p>{html.escape(part.strip())}</p>"
        if isinstance(part, str)
        else part.to_html(border=0, **_TABLE_STYLE | style)
        for part in parts
        if len(part)
    )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'
