"""Simulate a PyMC variable with common random numbers: the same for every design."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold, find_rng_nodes
from pytensor.graph import ancestors, graph_replace, rewrite_graph
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from scipy import special, stats

from pymc_compat._typing import ArrayMapping, FloatArray
from pymc_compat.backend.vectorized_function import BatchedFunction

# The stride of `numpy.random.PCG64.jumped`, which separates non-overlapping substreams.
PCG64_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835
# Inverse transform sampling draws all simulations at once, and is monotone in the parameters.
QUANTILE_FUNCTIONS: dict[type, Callable[..., Any]] = {
    basic.NormalRV: lambda u, mean, sd: mean + sd * special.ndtri(u),
    basic.BernoulliRV: lambda u, p: u > 1 - p,
    basic.BinomialRV: stats.binom.ppf,
}


def build_interpreted_batched_function(
    inputs: dict[str, Any], outputs: list[Any]
) -> BatchedFunction:
    """Vectorize a graph that runs too few times to amortize compilation to machine code."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return BatchedFunction(inputs, outputs)


class VariableSimulator:
    """Draws `rv`, which is a graph of some of the named `inputs`.

    Nothing is compiled to machine code: passing a generator to numba takes longer than NumPy takes
    to draw from it.
    """

    def __init__(self, rv: Any, inputs: dict[str, Any]) -> None:
        if hasattr(rv.type, "dims"):
            # This exposes the `RandomVariable` behind a `pymc.dims` variable. PyTensor has no
            # public function for it.
            rv = rewrite_graph(rv.values, include=("lower_xtensor",), clone=True)
        dependencies = set(ancestors([rv]))
        self._inputs = {name: value for name, value in inputs.items() if value in dependencies}
        self._rv, self._op = rv, rv.owner.op

    def __call__(self, values: ArrayMapping, count: int, rng: np.random.Generator) -> FloatArray:
        """Return `count` draws, one for each row of the inputs' `values`."""
        with np.errstate(all="ignore"):
            if not isinstance(self._op, RandomVariable):
                return np.array(list(self._iter_graph_draws(values, count, rng)), dtype=float)
            # The first array sets the number of draws, even if `rv` has no inputs.
            shapes, *parameters = self._parameter_function({"rows": np.empty(count), **values})
            size = tuple(shapes[0, : self._rv.ndim - self._op.ndim_supp])
            if quantile_function := QUANTILE_FUNCTIONS.get(type(self._op)):
                # With the draws on the last axis, a longer design extends a shorter one.
                uniforms = np.moveaxis(rng.random((*size, count)), -1, 0)
                draws = np.asarray(quantile_function(uniforms, *parameters), dtype=float)
                return draws.reshape(uniforms.shape)
            return np.array(list(self._iter_numpy_draws(parameters, count, size, rng)), dtype=float)

    @cached_property
    def _parameter_function(self) -> BatchedFunction:
        """Computes the shape of `rv`, followed by its parameters."""
        (shape,) = constant_fold([self._rv.shape], raise_not_constant=False)
        outputs = [pt.as_tensor(shape), *self._op.dist_params(self._rv.owner)]
        return build_interpreted_batched_function(self._inputs, outputs)

    def _iter_numpy_draws(
        self, parameters: list[Any], count: int, size: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[Any]:
        state = rng.bit_generator.state
        # An inverse gamma may divide by zero, which an array allows and a Python float does not.
        numpy_size = size if isinstance(self._op, basic.InvGammaRV) else size or None
        for row in range(count):
            _select_substream(rng, state, row)
            yield self._op.rng_fn(rng, *(values[row, ...] for values in parameters), numpy_size)

    @cached_property
    def _graph_function(self) -> tuple[Any, list[Any]]:
        """A function that draws `rv`, and its generators, which are not those of the model."""
        generators = {
            rng: type(rng)(rng.type, np.random.default_rng(0), strict=False)
            for rng in find_rng_nodes([self._rv])
        }
        graph = graph_replace(self._rv, generators)
        function = pm.compile(list(self._inputs.values()), graph, mode="FAST_COMPILE")
        return function, list(generators.values())

    def _iter_graph_draws(
        self, values: ArrayMapping, count: int, rng: np.random.Generator
    ) -> Iterator[Any]:
        """Evaluate the graph of a composite distribution, such as a mixture, once per draw."""
        function, generators = self._graph_function
        states = [stream.bit_generator.state for stream in rng.spawn(len(generators))]
        arguments = [values[name].astype(tensor.dtype) for name, tensor in self._inputs.items()]
        for row in range(count):
            for generator, state in zip(generators, states, strict=True):
                _select_substream(generator.get_value(borrow=True), state, row)
            yield np.array(function(*(argument[row] for argument in arguments)))


def _select_substream(rng: Any, state: Any, index: int) -> None:
    """Move `rng` to substream `index` of `state`.

    Each simulation needs its own, because a rejection sampler consumes a number of random values
    that depends on the design.
    """
    rng.bit_generator.state = state
    rng.bit_generator.advance(index * PCG64_JUMP % 2**128)
