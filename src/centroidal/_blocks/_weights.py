"""Check weights, and bring them into the range in which they are summed exactly."""

import math

from .._arrays import check_finite, to_host
from ._local import Blocks
from ._site import Site
from ._survey import Fault


def _inspect(site: Site) -> tuple[float, Fault]:
    xp, weights = site.xp, site.weights()
    largest = float(xp.max(weights))
    if xp.all(weights >= 0) and largest < math.inf:
        return largest, Fault()
    row = int(xp.nonzero(~(xp.isfinite(weights) & (weights >= 0)))[0][0])
    return largest, Fault(site.rows.start + row, to_host(weights[row : row + 1]))


def weight_scale(blocks: Blocks) -> float:
    """Return the power of two that brings the largest weight to between 1/2 and 1."""
    largest, fault = blocks.reduce(
        _inspect, lambda a, b: (max(a[0], b[0]), a[1].first(b[1]))
    )
    if fault.row < math.inf:
        check_finite("weights", fault.values, int(fault.row))
        raise ValueError(
            f"`weights` is negative ({fault.values[0]}) at row {fault.row}. "
            "Pass weights of zero or more."
        )
    if largest == 0:
        raise ValueError("`weights` are all zero. Give some rows a positive weight.")
    if not 1e-250 <= largest <= 1e250:
        raise ValueError(
            f"The largest of `weights` is {largest:g}, outside the supported range "
            "of 1e-250 to 1e250. Divide the weights by their largest."
        )
    return 2.0 ** -math.frexp(largest)[1]
