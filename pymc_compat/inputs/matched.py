"""View matched inputs as a flat list of scalar parameters, and label results in that order."""

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError, MatchError
from pymc_compat.inputs.blocks import AnyVariable, StoredVariable, read_blocks, split_into_blocks
from pymc_compat.inputs.source import DEFAULT_VARIABLE_NAME, SAMPLE_DIMS, Source


def get_parameter_dims(variable: AnyVariable) -> list[Hashable]:
    """Return the dimensions of a variable other than chain and draw."""
    return [dim for dim in variable.dims if dim not in SAMPLE_DIMS]


def get_parameter_indexes(draws: xr.Dataset, name: Hashable) -> list[pd.Index]:
    """Return the labels along each parameter dimension of a variable."""
    return [draws.get_index(dim) for dim in get_parameter_dims(draws.variables[name])]


@dataclass(frozen=True, eq=False)
class MatchedInputs:
    """Inputs whose scalar parameters are aligned. A parameter's index is its position in `labels`.

    Attributes
    ----------
    sources : dict of Source
        Each input, restricted to the selected variables and in the same label order.
    unselected_sources : dict of Source
        Each input before renaming and selection, with its nuisance parameters.
    template : Dataset
        The variable names, dimensions and labels that all inputs share.
    exclusion_reasons : dict
        The reason for excluding each variable that is not compared.
    unaligned_draws : dict of Dataset
        The selected draws with their labels in storage order, for reading lazy inputs.
    """

    sources: dict[str, Source]
    unselected_sources: dict[str, Source]
    template: xr.Dataset
    exclusion_reasons: dict[str, str] = field(default_factory=dict)
    unaligned_draws: dict[str, xr.Dataset] = field(default_factory=dict)

    @classmethod
    def from_distributions(cls, sources: list[Source]) -> Self:
        """Match inputs that are all SciPy distributions."""
        size = getattr(sources[0].distribution, "dim", None)
        placeholder = xr.Variable((), 0) if size is None else xr.Variable("x_dim_0", np.zeros(size))
        by_name = {source.name: source for source in sources}
        return cls(by_name, by_name, xr.Dataset({DEFAULT_VARIABLE_NAME: placeholder}))

    @cached_property
    def shapes(self) -> dict[Hashable, dict[Hashable, int]]:
        """The parameter dimensions of each variable, with their lengths."""
        variables = {name: self.template.variables[name] for name in self.template.data_vars}
        return {
            name: {dim: variable.sizes[dim] for dim in get_parameter_dims(variable)}
            for name, variable in variables.items()
        }

    @cached_property
    def labels(self) -> list[str]:
        """One label per scalar parameter, in the format of `az.summary`."""
        labels = []
        for name, shape in self.shapes.items():
            coordinates = [map(str, self.template.get_index(dim).to_numpy()) for dim in shape]
            labels += [
                f"{name}[{', '.join(element)}]" if element else str(name)
                for element in itertools.product(*coordinates)
            ]
        return labels

    def iterate_columns(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each parameter's index and, by input name, its draws or its distribution.

        Draws are an unvalidated view in chain-major order; pass them to `validate_draws`. Lazy
        inputs are read in blocks, so the indices need not increase.
        """
        datasets = {name: s.draws for name, s in self.sources.items() if s.draws is not None}
        distributions = {
            name: self._list_marginal_distributions(source)
            for name, source in self.sources.items()
            if source.draws is None
        }
        start = 0
        for variable_name, shape in self.shapes.items():
            indices = start + np.arange(math.prod(shape.values())).reshape(tuple(shape.values()))
            start += indices.size
            variables = {name: draws.variables[variable_name] for name, draws in datasets.items()}
            blocks = split_into_blocks(shape, list(variables.values()))
            readers = {
                name: read_blocks(
                    variable,
                    blocks,
                    self._get_stored_variable(name, variable_name) if len(blocks) > 1 else None,
                )
                for name, variable in variables.items()
            }
            for block in blocks:
                matrices = {name: next(reader) for name, reader in readers.items()}
                for column, index in enumerate(indices[tuple(block.values())].ravel().tolist()):
                    columns = {name: matrix[:, column] for name, matrix in matrices.items()}
                    columns |= {name: marginals[index] for name, marginals in distributions.items()}
                    yield index, columns

    def validate_draws(self, source_name: str, index: int, column: ArrayLike) -> FloatArray:
        """Return one parameter's draws as contiguous floats; raise if any is not finite."""
        draws = np.array(column, dtype=float)
        if not np.isfinite(draws).all():
            raise InputError(
                f"{self.labels[index]!r} of {source_name} has {np.isnan(draws).sum()} NaN and "
                f"{np.isinf(draws).sum()} infinite values among {draws.size} draws. "
                "Correct the draws, or exclude the variable with var_names=."
            )
        return draws

    def to_dataset(self, values: ArrayLike, leading: tuple[str, ...] = ()) -> xr.Dataset:
        """Label an array whose last axis follows `labels`; `leading` names its other axes."""
        array = np.asarray(values)
        sizes = [math.prod(shape.values()) for shape in self.shapes.values()]
        parts = np.split(array, np.cumsum(sizes)[:-1], axis=-1)
        variables = {
            name: ((*leading, *shape), part.reshape((*array.shape[:-1], *shape.values())))
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
        dims = dict.fromkeys(dim for shape in self.shapes.values() for dim in shape)
        return xr.Dataset(variables, {dim: self.template.get_index(dim).to_numpy() for dim in dims})

    def label_like_input(self, values: ArrayLike, leading: tuple[str, ...] = ()) -> Any:
        """Return `values` as a scalar, a DataArray or a Dataset, following the inputs' form."""
        dataset = self.to_dataset(values, leading)
        if any(source.input_form == "dataset" for source in self.sources.values()):
            return dataset
        (array,) = dataset.data_vars.values()
        return array if array.ndim else array.item()

    def _get_stored_variable(self, source_name: str, name: Hashable) -> StoredVariable | None:
        """Return a variable in storage order, if matching permuted its labels."""
        draws, shape = self.unaligned_draws.get(source_name, xr.Dataset()), self.shapes[name]
        if name not in draws or set(get_parameter_dims(draws.variables[name])) != set(shape):
            return None
        label_pairs = [(self.template.get_index(dim), draws.get_index(dim)) for dim in shape]
        if all(matched.equals(stored) for matched, stored in label_pairs):
            return None
        indexers = [
            np.arange(len(stored)) if matched.equals(stored) else matched.get_indexer(stored)
            for matched, stored in label_pairs
        ]
        if min(indexer.min() for indexer in indexers) < 0:  # The labels were matched as text.
            return None
        indices = np.ravel_multi_index(np.ix_(*indexers), tuple(shape.values()))
        return StoredVariable(draws.variables[name], xr.Variable(list(shape), indices))

    def _list_marginal_distributions(self, source: Source) -> list[Any]:
        """Return the marginal distribution of `source` for each scalar parameter."""
        distribution, parameter_count = source.distribution, len(self.labels)
        if not hasattr(distribution, "dim"):
            return [distribution] * parameter_count
        from scipy import stats

        if not hasattr(distribution, "cov_object"):
            raise InputError(
                f"{source.name} is multivariate but not normal; pass draws from it instead."
            )
        if distribution.dim != parameter_count:
            raise MatchError(
                f"{source.name} has {distribution.dim} dimensions, but there are "
                f"{parameter_count} parameters to compare it with."
            )
        sds = np.sqrt(np.diag(distribution.cov))
        return list(map(stats.norm, distribution.mean, sds, strict=True))
