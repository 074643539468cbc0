"""Choose rows as nodes, by exchanges that lower the kernel discrepancy.

With optimal weights, adding a point lowers the squared discrepancy by ``r**2 / v``:
r is what the present nodes leave unexplained of its kernel mean, and v is its variance
given them. Its weight would be ``r / v``, so only a positive r is of use.

A block of nodes is opened at a time. Conditioning on all the others is one triangular
solve, and leaves a small problem in which to swap the block's nodes one by one.
"""

from typing import NamedTuple

import numpy as np

from .._arrays import Host
from .._progress import counted
from ._discrepancy import Kernel, forward

_BLOCKS = 8
_LARGEST_BLOCK = 128
_CANDIDATES = 3072
"""For each block."""
_SHORTLIST = 6
"""For each node of a block."""


class Candidates(NamedTuple):
    """Distinct embedded points. Their kernel has a linear term in `traits` added."""

    kernel: Kernel
    points: Host
    traits: Host
    """They have mean 0, so they add nothing to `means`."""
    means: Host

    def between(self, a: Host, b: Host) -> Host:
        values = self.kernel(self.points[a], self.points[b])
        values += self.traits[a] @ self.traits[b].T
        return values

    def variances(self, a: Host) -> Host:
        values: Host = 1 + self.kernel.nugget + np.sum(self.traits[a] ** 2, axis=1)
        return values

    def gram(self, a: Host) -> Host:
        values = self.between(a, a)
        np.fill_diagonal(values, self.variances(a))
        return values


def _merits(
    covariances: Host, residuals: Host, variances: Host, nodes: Host
) -> tuple[Host, Host]:
    """Return ``r / sqrt(v)`` with each node left out: for every point, and for itself.

    `covariances` is (nodes, points), and `nodes` are places among the points.
    """
    inverse = np.linalg.inv(np.linalg.cholesky(covariances[:, nodes]))
    coordinates, explained = inverse @ covariances, inverse @ residuals[nodes]
    # Leaving a node out frees the direction that is orthogonal to all the others.
    freed = (inverse / np.linalg.norm(inverse, axis=0)).T
    along, own = freed @ coordinates, freed @ explained
    left = residuals - explained @ coordinates + own[:, None] * along
    variances = variances - np.einsum("ij,ij->j", coordinates, coordinates)
    variances[nodes] = 1
    merits = left / np.sqrt(variances + along * along)
    merits[:, nodes] = -np.inf
    return merits, own


def _swap(gram: Host, residuals: Host, count: int) -> Host:
    """Start from the first `count` points, and make the best swap while one helps."""
    nodes = np.arange(count)
    for _ in range(count):
        merits, own = _merits(gram[nodes], residuals, np.diagonal(gram), nodes)
        # Signed squares, as a node of negative weight is worse than none.
        best = merits.max(axis=1)
        gains = best * np.abs(best) - own * np.abs(own)
        if gains.max() <= 0:
            break
        nodes[gains.argmax()] = merits[gains.argmax()].argmax()
    return nodes


def _improve(candidates: Candidates, fixed: Host, tried: Host, count: int) -> Host:
    """Choose `count` of the `tried` points, the first of which are nodes now."""
    residuals, block = candidates.means[tried], np.arange(count)
    coordinates = np.empty((0, len(tried)))
    if len(fixed):
        factor = np.linalg.cholesky(candidates.gram(fixed))
        coordinates = forward(factor, candidates.between(tried, fixed).T)
        residuals = residuals - forward(factor, candidates.means[fixed]) @ coordinates
    variances = candidates.variances(tried)
    covariances = candidates.between(tried[:count], tried)
    covariances[block, block] = variances[block]
    covariances -= coordinates[:, :count].T @ coordinates
    variances -= np.einsum("ij,ij->j", coordinates, coordinates)
    merits, _ = _merits(covariances, residuals, variances, block)

    length = min(max(_SHORTLIST, 128 // count), len(tried) - count)
    short = np.union1d(block, np.argpartition(-merits, length, axis=1)[:, :length])
    coordinates = coordinates[:, short]
    gram = candidates.gram(tried[short]) - coordinates.T @ coordinates
    chosen: Host = tried[short[_swap(gram, residuals[short], count)]]
    return chosen


def exchange(candidates: Candidates, k: int, rng: np.random.Generator) -> Host:
    """Return the places of `k` nodes among the candidates, starting from the first."""
    nodes = np.arange(k)
    blocks = max(min(_BLOCKS, k), -(-k // _LARGEST_BLOCK))
    sweeps = min(max(512 // k, 2), 4)  # Sweeps over few nodes are cheap.
    for _ in counted("choosing nodes", range(sweeps), sweeps):
        for block in counted(
            "blocks", np.array_split(rng.permutation(k), blocks), blocks
        ):
            others = rng.permutation(np.delete(np.arange(len(candidates.means)), nodes))
            tried = np.append(nodes[block], others[:_CANDIDATES])
            fixed = np.delete(nodes, block)
            nodes[block] = _improve(candidates, fixed, tried, len(block))
    return nodes
