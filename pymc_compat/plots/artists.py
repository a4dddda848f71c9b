"""Collect the artists of a plot, and store them in a collection as arviz-plots does."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import xarray as xr
from arviz_plots import PlotCollection

from pymc_compat.plots.facets import Facet, build_dataset
from pymc_compat.plots.grid import SERIES_OVERLAY

# A record of the backend "none" that draws nothing when it is replayed.
_EMPTY_RECORD = {"function": "line", "x": [], "y": []}

# The artists of one visual, by panel name and series.
type ArtistTable = dict[tuple[str, str | None], list[Any]]


class ArtistRegistry:
    """The artists of each visual, by panel and series."""

    def __init__(self, facets: Mapping[str, Facet]) -> None:
        self._facets = facets
        self._tables: dict[str, ArtistTable] = defaultdict(dict)

    def add(self, visual: str, function: str, panel: str, series: str | None, artist: Any) -> None:
        """Register the result of the backend's `function`."""
        if isinstance(artist, dict):
            if function in ("xticks", "yticks"):
                return  # `combine_plots` fails to store the list of ticks that matplotlib returns.
            artist["function"] = function  # The backend "none" records "hline" as "vline".
        self._tables[visual].setdefault((panel, series), []).append(artist)

    def store(self, collection: PlotCollection) -> None:
        """Add a group to ``collection.viz`` for each visual.

        Several artists at one position are a list. With the backend "none" they go to the groups
        ``<visual>``, ``<visual>_1`` and so on, because `combine_plots` replays exactly one record
        at each position.
        """
        groups = {}
        for visual, table in self._tables.items():
            if collection.backend != "none":
                values = {key: items if items[1:] else items[0] for key, items in table.items()}
                groups[visual] = xr.DataTree(self._build_group(values, None))
                continue
            for index in range(max(map(len, table.values()))):
                values = {key: items[index] for key, items in table.items() if items[index:]}
                group = self._build_group(values, _EMPTY_RECORD)
                group.attrs["ignore_aes"] = collection.aes_set - {SERIES_OVERLAY}
                groups[f"{visual}_{index}" if index else visual] = xr.DataTree(group)
        collection.viz.update(groups)

    def _build_group(
        self, values: Mapping[tuple[str, str | None], Any], fill_value: Any
    ) -> xr.Dataset:
        names = list(dict.fromkeys(series for _, series in values))
        items = [
            (
                # An artist of no series is stored under "" if the visual also has some with one.
                facet.extend(model=series or ("" if len(names) > 1 else None)),
                values.get((panel, series), fill_value),
            )
            for panel, facet in self._facets.items()
            for series in names
        ]
        return build_dataset(items, fill_value)
