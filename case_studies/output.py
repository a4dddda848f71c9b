"""Print a study's tables, save its figures and record its comparison with published values."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

KEYS = ["table", "row", "column"]


def load_published_values() -> pd.DataFrame:
    """Return the dissertation's printed values, with exact ones where they can be computed."""
    path = Path(__file__).with_name("published.csv")
    return pd.read_csv(path, dtype=str, keep_default_na=False).set_index(KEYS).sort_index()


@dataclass
class Output:
    """The directory of one study and the values that it has computed so far."""

    directory: Path
    records: list[tuple[str, str, str, float, float, str]] = field(default_factory=list)

    def record(
        self, table: str, row: str, column: str, computed: float, mcse: float = 0, note: str = ""
    ) -> None:
        """Record the value of one cell of published.csv, or of a cell that was never printed."""
        self.records.append((table, row, column, float(computed), float(mcse), note))

    def comparison(self) -> pd.DataFrame:
        """Return the recorded values beside the printed and the exact ones."""
        computed = pd.DataFrame(self.records, columns=[*KEYS, "computed", "mcse", "note"])
        reference = load_published_values()[["published", "exact"]]
        joined = computed.join(reference, on=KEYS).fillna({"published": "", "exact": ""})
        return joined[[*KEYS, "published", "exact", "computed", "mcse", "note"]]

    def show(self, title: str, content: object) -> None:
        """Print a table or a sentence under a title."""
        print(f"\n{title}\n{content}")

    def show_recorded(self, table: str, title: str) -> None:
        """Print one recorded table, each value followed by the printed one in brackets."""
        cells = self.comparison().query("table == @table")
        cells["text"] = [
            f"{cell.computed:.4g}"
            + (f" ±{cell.mcse:.2g}" if cell.mcse > 0 else "")
            + (f" [{cell.published}]" if cell.published else "")
            for cell in cells.itertuples()
        ]
        wide = cells.pivot(index="row", columns="column", values="text")
        wide = wide.loc[cells["row"].unique(), cells["column"].unique()].fillna("")
        legend = ": computed [printed]" if (cells["published"] != "").any() else ""
        self.show(title + legend, wide.rename_axis(index=None, columns=None).to_string())

    def save(self, name: str, plot: Any) -> None:
        """Write a matplotlib figure or a PlotCollection as `name`.png, and close it."""
        figure = plot if isinstance(plot, Figure) else plot.viz["figure"].item()
        figure.savefig(self.directory / f"{name}.png", dpi=130, bbox_inches="tight")
        plt.close(figure)
