"""Move nodes off the rows, down the gradient of the kernel discrepancy."""

import numpy as np

from .._arrays import Host
from .._kernels import PortableKernels, backend_of
from .._progress import advance, stage
from ._discrepancy import Kernel, best_weights
from ._embedding import Embedding

_STEPS = 60
_ODDS = 4


def _sums(
    primitives: PortableKernels, rows: Host, weights: Host, points: Host
) -> tuple[Host, Host]:
    """Return the weighted sum of `gamma` over `rows` at each point, with gradient."""
    sums, totals, pulls = np.zeros(len(points)), np.zeros(len(points)), 0.0
    for some, w in primitives.backend.chunks(4 * len(points), rows, weights):
        values, slopes = primitives.kernel_slopes(some, points)
        sums += w @ values
        totals += w @ slopes
        pulls += slopes.T @ (w[:, None] * some)
    return sums, totals[:, None] * points - pulls


def discrepancy(
    kernel: Kernel, embedding: Embedding, sample: Host, z: Host, masses: Host
) -> tuple[float, Host]:
    """Return the squared discrepancy, up to a constant, and its gradient.

    `sample` is embedded, and the nodes `z` are standardised. Their weights are the
    best ones, so the change in those does not enter the gradient.
    """
    points = embedding.place(backend_of(z), z)
    equal = np.full(len(sample), 1 / len(sample))
    means, attraction = _sums(kernel.primitives, sample, equal, points)
    w = best_weights(kernel.gram(points), kernel.means(means, masses))
    own, repulsion = _sums(kernel.primitives, points, w, points)
    value = (w.sum() - 1) ** 2 + w @ (
        2 * means - own + kernel.nugget * (w - 2 * masses)
    )
    return value, embedding.pull_back(z, 2 * w[:, None] * (attraction - repulsion))


def _limits(values: Host, nodes: Host) -> Host:
    """Return the (2, k, d) lowest and highest entries to which the nodes may move.

    An entry may change the odds of its rank in its column by a factor of `_ODDS`.
    Otherwise the nodes of skewed columns pile up at the end of their range.
    """
    limits, m = np.empty((2, *nodes.shape)), len(values)
    for column, entries in enumerate(nodes.T):
        ordered = np.sort(values[:, column])
        for side, odds in enumerate([1 / _ODDS, _ODDS]):
            below = ordered.searchsorted(entries, "right" if side else "left") + 0.5
            ranks = odds * below / (odds * below + m + 1 - below)
            limits[side, :, column] = ordered[(ranks * m).astype(np.int64)]
    return np.stack([np.minimum(limits[0], nodes), np.maximum(limits[1], nodes)])


def descend(
    kernel: Kernel, embedding: Embedding, values: Host, nodes: Host, masses: Host
) -> Host:
    """Move `nodes` to fit the rows `values`, within the range of both."""
    from scipy.optimize import Bounds, minimize

    host, columns = backend_of(values), embedding.columns
    box = _limits(values, nodes)
    sample = embedding(host, values.astype(np.float64))
    start = embedding.standardize(host, nodes.astype(np.float64))
    limits = [embedding.standardize(host, side).ravel() for side in box]
    first, gradient = discrepancy(kernel, embedding, sample, start, masses)
    # The first step of L-BFGS-B is the gradient itself.
    scale = 0.1 / max(np.abs(gradient).max(), 1e-100)

    def objective(flat: Host) -> tuple[float, Host]:
        z = flat.reshape(start.shape)
        value, gradient = discrepancy(kernel, embedding, sample, z, masses)
        advance()
        return (value - first) * scale, gradient.ravel() * scale

    with stage("moving nodes"):
        found = minimize(
            objective,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(*limits),
            options={"maxfun": _STEPS, "ftol": 0, "gtol": 0, "maxcor": 20},
        )
    moved = nodes.astype(np.float64)
    z = found.x.reshape(start.shape)
    moved[:, columns] = z * embedding.spread + embedding.center
    return np.asarray(np.clip(moved, *box), nodes.dtype)
