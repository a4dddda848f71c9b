"""Merge the three header lines that anesthetic writes for samples with TeX labels."""

from pymc_compat.io.table_layout import TextLine


def merge_labelled_header(lines: list[TextLine]) -> list[TextLine]:
    """Return `lines` with one header that also names the weights; unchanged in any other format.

    The lines hold the parameters' names, their labels, and the names of the two index columns.
    """
    if len(lines) < 4:
        return lines
    names, labels, index_names = (line.text for line in lines[:3])
    is_labelled = names.startswith(",,") and labels.startswith("labels,,")
    if not is_labelled or index_names.strip().rstrip(",") != ",weights":
        return lines
    return [TextLine(lines[2].number, f",weights{names[1:]}"), *lines[3:]]
