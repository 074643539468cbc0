"""The selective Hotelling test, for noise of unknown covariance.

Under the null the rows of the two clusters are one Gaussian population, so given their
scatter matrix, any rotation among those rows is as likely as any other. The arc is the
rotation that trades spread within the clusters for their difference.
"""

import math

import numpy as np

from .._arrays import Array
from .._blocks._moving import Part
from ._courses import Courses, arcs
from ._laws import Angle
from ._noise import MOST_COLUMNS, Spectrum, too_many_columns
from ._subject import Subject

_SCATTER_ROUNDING = 1e-12
"""Well above the relative error of a sum of products, so that rank is not imagined."""


def _too_few_rows(a: int, b: int, n_rows: int, d: int) -> ValueError:
    return ValueError(
        f"Clusters {a} and {b} have {n_rows} rows, too few to estimate the noise of "
        f"{d} columns, which takes {d + 2}. Cluster fewer columns, such as principal "
        "components from PCA; or give the noise as `cov=` or `sigma=`."
    )


def check_estimable(d: int) -> None:
    if d > MOST_COLUMNS:
        raise too_many_columns("Without `sigma`, the test would have to estimate", d)


def hotelling(subject: Subject, a: int, b: int) -> tuple[Courses, Angle]:
    clusters = subject.clusters
    d = subject.rows.d
    members = subject.clusters.members(a, b)
    n_rows = int(clusters.sizes @ members)

    def scatter(part: Part) -> Array:
        residuals = clusters.residuals(part, members)
        return residuals.T @ residuals

    spectrum, _ = Spectrum.of(subject.sum(scatter), _SCATTER_ROUNDING)
    contrast, rank = clusters.contrast(a, b), len(spectrum.values)
    deviation = math.sqrt(np.abs(contrast).sum())
    difference = clusters.means[a] - clusters.means[b]
    whitened = difference / deviation @ spectrum.whitener
    tangent = math.hypot(*whitened)
    if not (spectrum.spans(difference) and 0 < tangent < 1e12):
        if rank >= n_rows - 2:
            raise _too_few_rows(a, b, n_rows, d)
        raise ValueError(
            f"Clusters {a} and {b} differ in a direction in which their rows do not "
            "vary, so its noise cannot be estimated. If the values were rounded, fit "
            "and test `centroidal.dither(x)`; otherwise give the noise as `cov=` or "
            "`sigma=`."
        )
    length = math.hypot(*difference)
    factors = spectrum.whitener @ whitened / tangent**2 * (length / deviation)

    def within(part: Part) -> Array:
        inputs = part.x, clusters.means, clusters.labels(part), factors[:, None]
        inside = clusters.by_label(members[:, None], part)
        return (part.kernels.project(*inputs) * inside)[:, :, None]

    between = (contrast * length / deviation**2 / tangent)[:, None, None]
    origin, basis = clusters.joint_mean(a, b), (difference / length)[:, None]
    courses = arcs(subject, origin, basis, between, within, np.array([tangent]))
    return courses, Angle.of(tangent, rank, n_rows - 1 - rank)
