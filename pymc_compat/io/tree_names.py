"""Store names that contain a slash in a DataTree, which reads a slash as a path separator."""

import xarray as xr

_DIVISION_SLASH = "\N{DIVISION SLASH}"
_ORIGINAL_NAME_ATTRIBUTE = "original_name"


def escape_names(dataset: xr.Dataset) -> xr.Dataset:
    """Replace each slash in a name by U+2215, and record the original name as an attribute."""
    new_names: dict[str, str] = {}
    for name in map(str, dataset.variables):
        if "/" in name:
            new_names[name] = name.replace("/", _DIVISION_SLASH)
            while new_names[name] in dataset.variables:
                new_names[name] += "_"
    if not new_names:
        return dataset
    dataset = dataset.rename(new_names).copy()
    for name, new_name in new_names.items():
        dataset.variables[new_name].attrs[_ORIGINAL_NAME_ATTRIBUTE] = name
    return dataset


def restore_names(dataset: xr.Dataset) -> xr.Dataset:
    """Undo `escape_names`."""
    original_names = {
        name: variable.attrs[_ORIGINAL_NAME_ATTRIBUTE]
        for name, variable in dataset.variables.items()
        if _DIVISION_SLASH in str(name) and _ORIGINAL_NAME_ATTRIBUTE in variable.attrs
    }
    return dataset.rename(original_names) if original_names else dataset
