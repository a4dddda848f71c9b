"""Assign a user's data frames, or the rows of one, to the current and the historical studies."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pymc_compat._formatting import format_names
from pymc_compat._typing import IntArray
from pymc_compat.errors import InputError
from pymc_compat.models.table import StudyTable, format_level

# One data frame, a list of them, or a mapping from study names to data frames.
type HistoricalData = Any


def create_study_tables(
    data: Any, historical: HistoricalData, study: str | None = None, current: Hashable = None
) -> dict[str, StudyTable]:
    """Return each study's table under the name of its observed variable, the current one first."""
    table = StudyTable(data, "data")
    if study is not None or current is not None:
        if study is None or current is None or historical is not None:
            raise InputError(
                "To split one table, give both `study`, the column of study labels, and "
                "`current`, the current study's label, and no `historical`."
            )
        return _name_tables(*_split_by_study(table, study, format_level(current).strip()))
    if isinstance(historical, Mapping):
        frames = [(name, frame, f"historical[{name!r}]") for name, frame in historical.items()]
    elif isinstance(historical, Sequence) and not isinstance(historical, str):
        frames = [(f"historical_{i}", x, f"historical[{i}]") for i, x in enumerate(historical)]
    else:
        frames = [] if historical is None else [("historical", historical, "historical")]
    return _name_tables(table, [(name, StudyTable(x, argument)) for name, x, argument in frames])


def record_row_data(
    model: Any, tables: Mapping[str, StudyTable], rows: Mapping[str, IntArray] | None = None
) -> None:
    """Keep the table `rows` of each observed variable, from which `compare_groups` reads labels."""
    model.row_data = {
        name: table.frame if rows is None else table.frame.iloc[rows[name]]
        for name, table in tables.items()
    }


def _split_by_study(
    table: StudyTable, column: str, current: str
) -> tuple[StudyTable, list[tuple[str, StudyTable]]]:
    labels = table.get_column(column)
    table.require_valid_rows(column, labels.notna().to_numpy(), "must name each row's study")
    labels = labels.map(format_level)
    groups = {label: table.select_rows((labels == label).to_numpy()) for label in labels.unique()}
    if current not in groups:
        raise InputError(
            f"current={current!r} is not in column {column!r}: {format_names(groups)}."
        )
    return groups.pop(current), list(groups.items())


def _name_tables(
    current: StudyTable, historical: list[tuple[Any, StudyTable]]
) -> dict[str, StudyTable]:
    tables = {"current": current}
    for label, table in historical:
        if (name := str(label)) in tables or "/" in name or "::" in name:
            raise InputError(
                f"Rename the historical study {name!r}: its label names a PyMC variable, so it "
                "must be distinct, differ from 'current', and contain no '/' or '::'."
            )
        tables[name] = table
    return tables
