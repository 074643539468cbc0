"""The first pass: check the values, and find the frame in which they are summed."""

import math
from typing import NamedTuple

import numpy as np

from .. import _limits as limits
from .._arrays import Host, check_finite, to_host
from .._kernels import Frame, summation_grid
from ._site import Plan, Site


class Fault(NamedTuple):
    """A row that is refused."""

    row: float = math.inf
    values: Host = np.zeros(1)

    def first(self, other: "Fault") -> "Fault":
        return other if other.row < self.row else self


class Survey(NamedTuple):
    largest: float
    smallest: float
    """The least size of an entry that is not 0."""
    least_weight: float
    """The least weight that counts in a fit."""
    sample: Host
    """Of a sample of rows: the sum of each column, the sum of squares, the count."""
    fault: Fault

    def merge(self, other: "Survey") -> "Survey":
        return Survey(
            max(self.largest, other.largest),
            min(self.smallest, other.smallest),
            min(self.least_weight, other.least_weight),
            self.sample + other.sample,
            self.fault.first(other.fault),
        )

    def origin(self) -> Host:
        """Return the mean of the sample, or zero if that is about as central."""
        squares, count = self.sample[-2:]
        mean: Host = self.sample[:-2] / count
        if count > 256 and mean @ mean < 0.005 * squares / count:
            return np.zeros(len(mean))
        return mean


def first_fault(site: Site) -> Fault:
    """Find the first row that is not finite, in a block that has one."""
    xp = site.xp
    row = int(xp.nonzero(~xp.all(xp.isfinite(site.x), axis=1))[0][0])
    return Fault(site.rows.start + row, to_host(site.x[row : row + 1, :]).copy())


def survey(site: Site) -> Survey:
    (x, weights), xp, n = site.block, site.xp, site.plan.n
    largest, smallest = site.kernels.extent(x)
    d = x.shape[1]
    sums, fault = np.zeros(d + 2), first_fault(site) if largest == math.inf else Fault()
    stride = max(n // min(max(n // 16, 16), 1024, 2**20 // d + 1), 1)
    if (first := -site.rows.start % stride) < site.n and largest <= limits.LARGEST:
        sample = xp.astype(x[first::stride, :], xp.float64)
        sums[:-2] = to_host(xp.sum(sample, axis=0))
        sums[-2:] = float(xp.sum(sample * sample)), sample.shape[0]
    least = 1.0 if weights is None else site.kernels.extent(weights[:, None])[1]
    return Survey(largest, smallest, least, sums, fault)


def check_magnitude(name: str, size: float, smallest: float, largest: float) -> None:
    """Refuse an array whose largest entry has a `size` that is out of range."""
    if size != 0 and not smallest <= size <= largest:
        raise ValueError(
            f"The largest entry of `{name}` has size {size:g}, outside the supported "
            f"range of {smallest:g} to {largest:g}. Rescale it."
        )


def check_survey(found: Survey, least: float, *, may_round: bool) -> None:
    if found.fault.row < math.inf:
        check_finite("x", found.fault.values, int(found.fault.row))
    check_magnitude("x", found.largest, least, limits.LARGEST)
    if may_round and found.largest > limits.LARGEST_FLOAT32_INTEGER:
        raise ValueError(
            f"`x` holds integers as large as {found.largest:.0f}, which float32 would "
            "round. Turn on JAX's x64 mode, or convert `x` to float32 yourself."
        )


def make_frame(
    plan: Plan,
    extent: tuple[float, float],
    least_weight: float,
    origin: Host,
    spare_bytes: float,
) -> Frame:
    largest, smallest = extent
    exponent = limits.SCREEN_EXPONENT - math.frexp(largest)[1]
    most = 100 if plan.dtype is np.float32 else 500  # The scale is in that type.

    info = np.finfo(plan.dtype)
    limit, finest = float(info.max), smallest * float(info.eps) / 2
    if plan.weights is None:
        finest_weight, n_terms = 1.0, plan.n
    else:  # A weighted value is summed as up to four exact products.
        finest_weight, n_terms = least_weight * 2.0**-53, 4 * plan.n
    bits = plan.kernels.part_bits
    return Frame(
        plan.n,
        np.minimum(np.maximum(origin, -limit), limit).astype(plan.dtype),
        2.0 ** min(max(exponent, -most), most),
        summation_grid(largest, finest * finest_weight, n_terms, bits),
        summation_grid(1.0, finest_weight, plan.n, bits),
        spare_bytes,
    )
