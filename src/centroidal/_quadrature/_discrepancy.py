"""The weights that minimise the kernel discrepancy between nodes and a sample.

For the nodes' Gram matrix G and kernel means m, the squared discrepancy of weights w
is ``w @ G @ w - 2 * w @ m`` plus a constant. It is the mean squared error for an
integrand drawn from the Gaussian process whose covariance is the kernel.
"""

from typing import NamedTuple, Self

import numpy as np

from .._arrays import Host
from .._kernels import PortableKernels

LEAST_NUGGET = 2.0**-34
"""Far above the rounding errors of the kernel means and of a Cholesky factor."""
_ROUGHNESS = 0.01
"""The nugget, over the mean variance of a node given all the others."""


def forward(factor: Host, right: Host) -> Host:
    """Solve a lower triangular system."""
    from scipy.linalg import solve_triangular

    return solve_triangular(factor, right, lower=True, check_finite=False)


class Kernel(NamedTuple):
    """The kernel, on embedded points on the host."""

    primitives: PortableKernels
    nugget: float
    """The variance of a part of the integrand that is as rough as noise. Its error is
    least for equal weights, so it keeps any one node from carrying too much."""

    @classmethod
    def suited_to(cls, primitives: PortableKernels, nodes: Host) -> Self:
        """Set the nugget by the gaps between `nodes`, so that it has no unit."""
        gram = cls(primitives, LEAST_NUGGET).gram(nodes)
        variances = 1 / np.diagonal(np.linalg.inv(gram)) if len(nodes) > 1 else 0.0
        return cls(primitives, LEAST_NUGGET + _ROUGHNESS * float(np.mean(variances)))

    def __call__(self, a: Host, b: Host) -> Host:
        values: Host = self.primitives.kernel_values(a, b)
        return np.subtract(1, values, out=values)

    def gram(self, points: Host) -> Host:
        values = self(points, points)
        np.fill_diagonal(values, 1 + self.nugget)
        return values

    def means(self, gamma: Host, masses: Host) -> Host:
        """Return kernel means, from those of `gamma` and the weight on each point."""
        means: Host = 1 - gamma + self.nugget * masses
        return means


def best_weights(gram: Host, means: Host) -> Host:
    """Return the non-negative weights of least discrepancy.

    The kernel is nearly constant, so they sum to nearly 1.
    """
    from scipy.linalg import cho_solve
    from scipy.optimize import nnls

    factor = np.linalg.cholesky(gram)
    weights = cho_solve((factor, True), means)
    if weights.min() < 0:
        weights, _ = nnls(factor.T, forward(factor, means), maxiter=30 * len(means))
    return weights
