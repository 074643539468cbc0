"""Seeded samples and families of integrands, for the quadrature benchmarks."""

import numpy as np


def gaussian(rng, n, d, shape):
    return rng.standard_normal((n, d))


def correlated(rng, n, d, shape):
    """Neighbouring columns have correlation 0.9."""
    lags = np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    return gaussian(rng, n, d, shape) @ np.linalg.cholesky(0.9**lags).T


def skewed(rng, n, d, shape):
    return rng.gamma(shape.uniform(1, 4, d), size=(n, d))


def curved(rng, n, d, shape):
    """Bananas: each odd column follows the square of the one before it."""
    x = rng.standard_normal((n, d))
    x[:, 1::2] = x[:, 1::2] / 2 + x[:, : d - 1 : 2] ** 2 / 2
    return x


def multimodal(rng, n, d, shape):
    means, spreads = shape.normal(scale=2.5, size=(4, d)), shape.uniform(0.5, 1.2, 4)
    mode = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    return means[mode] + spreads[mode, None] * rng.standard_normal((n, d))


def heavy_tailed(rng, n, d, shape):
    """Student's t with 5 degrees of freedom."""
    return gaussian(rng, n, d, shape) / np.sqrt(rng.chisquare(5, (n, 1)) / 5)


SAMPLES = {
    source.__name__: source
    for source in (gaussian, correlated, skewed, curved, multimodal, heavy_tailed)
}


def draw(name, n, d, rng, variant=0):
    """Draw from the distribution that `name`, `d` and `variant` fix."""
    shape = np.random.default_rng([d, variant])
    return SAMPLES[name](np.random.default_rng(rng), n, d, shape)


def chain(chains, draws, d, correlation, rng):
    """Return stationary autoregressive chains, each draw from N(0, I)."""
    from scipy.signal import lfilter

    noise = rng.standard_normal((chains, draws, d))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def eight_schools(name):
    """Return ArviZ's draws from the eight-schools posterior, as (4, 500, 10)."""
    import arviz

    posterior = arviz.load_arviz_data(name).posterior
    effects = "theta_t" if "theta_t" in posterior else "theta"
    return np.dstack([posterior[key].to_numpy() for key in ("mu", "tau", effects)])


class Integrands:
    """`count` random functions of each family, in the units of the sample `x`.

    Calling it on (m, d) points gives values of shape (m, families, count).
    """

    FAMILIES = (
        "quadratic",
        "cosine",
        "bump",
        "exponential",
        "logistic",
        "payoff",
        "half-space",
        "ball",
    )

    def __init__(self, x, count, rng):
        rng, d = np.random.default_rng(rng), x.shape[1]
        self.mean, self.spread = x.mean(axis=0), x.std(axis=0)
        z = (x[rng.integers(len(x), size=4096)] - self.mean) / self.spread
        directions = rng.standard_normal((d, count))
        self.directions = directions / (z @ directions).std(axis=0)
        self.centers = rng.normal(scale=0.5, size=(count, d))
        self.phases = rng.uniform(0, 2 * np.pi, count)
        self.rates = rng.uniform(0.5, 2, count)
        self.shifts = rng.uniform(-1, 1, count)
        # Each indicator holds from 10% to 90% of the sample.
        ranks = rng.integers(410, 3686, count), np.arange(count)
        self.levels = np.sort(z @ self.directions, axis=0)[ranks]
        self.radii = np.sort(self._squares(z), axis=0)[ranks]

    def _squares(self, z):
        lengths = (z**2).sum(axis=1)[:, None] + (self.centers**2).sum(axis=1)
        return (lengths - 2 * z @ self.centers.T) / z.shape[1]

    def __call__(self, points):
        z = (points - self.mean) / self.spread
        along, squares = z @ self.directions, self._squares(z)
        values = [
            (along - self.shifts) ** 2,
            np.cos(self.rates * along + self.phases),
            np.exp(-self.rates * squares / 2),
            # Without a cap, its expectation under Student's t would be infinite.
            np.exp(self.rates * np.minimum(along, 8) / 4),
            1 / (1 + np.exp(-2 * self.rates * (along - self.shifts))),
            np.maximum(along - self.shifts, 0),
            along > self.levels,
            squares < self.radii,
        ]
        return np.stack(values, axis=1)


def thinned(x, sizes, seed):
    """Return the rows that kernel thinning keeps, for each of `sizes`.

    These are the steps of `goodpoints.compress.compresspp_kt` at g = 4, which
    itself only gives the root of the number of rows. The columns are standardised
    for it. Each size must come from halving the rows.
    """
    from goodpoints import compress, compressc, kt

    z = np.ascontiguousarray((x - x.mean(axis=0)) / x.std(axis=0))
    width = np.array([4.0 * x.shape[1]])
    rows = np.arange(len(z))
    if len(z) > 8192:
        rows = compress.compress_kt(z, b"gaussian", width, g=4, num_bins=4, seed=seed)
    gram = np.empty((len(rows), len(rows)))
    compressc.compute_K(z, rows, b"gaussian", width, gram)
    halvings = [(len(rows) // k).bit_length() - 1 for k in sizes]
    return [rows[kt.thin_K(gram, gram, m, seed=seed)] for m in halvings]
