"""The variance of a mean along rows that may be a Markov chain's."""

from typing import Literal, TypeAlias

import numpy as np

from .._arrays import Host

Order: TypeAlias = Literal["independent", "unknown", "chains"]
"""What is known about the order of the rows."""

MOST_BATCHES = 1024
_EVIDENCE = 3
"""The standard deviations by which a variance must exceed what is expected of it."""
_MERGED = 4
_FEWEST_BATCHES, _MANY_BATCHES = 8, 128


def student_factor(freedom: Host | float) -> Host:
    """Return the square of Student's quantile over a normal 2, by Fisher's series."""
    freedom = np.maximum(freedom, 2)
    return np.asarray((1 + 1.25 / freedom + 1.53 / freedom**2) ** 2)


def widening(squares: Host, divisor: Host | int = 1) -> Host:
    """Return the factor on a variance that is estimated as the sum of (m, q) `squares`.

    With it, two standard errors cover as often as if the variance were known. The
    degrees of freedom are Satterthwaite's, so they are few if a few terms dominate,
    over a `divisor` such as the number of lags summed.
    """
    shares = squares / np.maximum(squares.sum(axis=0), 1e-300)
    terms = 1 / np.maximum(np.sum(shares**2, axis=0), 1 / len(shares))
    return student_factor((2 * terms + 1) / divisor)


def _initial_sequence(sums: Host) -> Host:
    """Add up autocovariances by Geyer's (1992) initial monotone sequence."""
    count, squares = len(sums), np.abs(sums) ** 2
    spectrum = np.abs(np.fft.fft(sums, 2 * count, axis=0)) ** 2
    lags = np.fft.ifft(spectrum, axis=0)[: count + count % 2].real
    pairs = np.maximum(np.minimum.accumulate(lags[::2] + lags[1::2]), 0)
    total = np.maximum(2 * pairs.sum(axis=0) - lags[0], squares.sum(axis=0))
    # The lags that count span a few autocorrelation times.
    window = np.clip(3 * total / np.maximum(lags[0], 1e-300), 1, count / 2)
    # Taking out the mean lowered each autocovariance by about the variance sought.
    variance: Host = total / (1 - window / count) * widening(squares, window)
    return variance


def variance_of_total(sums: Host, independent: Host, order: Order) -> Host:
    """Return the variance of the total of (batches, q) centred `sums`.

    It is that for `independent` rows, or more. Unless the rows are known to be chains,
    it is raised only on evidence. Ever longer batches are tested, which also finds
    chains that are interleaved, or that never met.
    """
    variance = independent.copy()
    assumed = _initial_sequence(sums) if order == "chains" and len(sums) > 1 else 0
    while (count := len(sums)) >= _FEWEST_BATCHES:
        # Wilson and Hilferty's quantile of a chi-square over its degrees of freedom.
        spread = 2 / (9 * count)
        critical = (1 - spread + _EVIDENCE * spread**0.5) ** 3
        # Once dependence is shown, an estimate from many batches needs no more proof.
        expected = independent if count >= _MANY_BATCHES else variance
        raised = np.sum(np.abs(sums) ** 2, axis=0) > critical * expected
        if raised.any():
            found = _initial_sequence(sums[:, raised])
            variance[raised] = np.maximum(variance[raised], found)
        sums = np.add.reduceat(sums, np.arange(0, count, _MERGED))
    return np.maximum(variance, assumed, out=variance)


def inflation(sums: Host, errors: Host, order: Order) -> Host:
    """Return `variance_of_total` over the square of the (q,) independent `errors`."""
    scaled = sums / np.where(errors > 0, errors, np.inf)
    return variance_of_total(scaled, np.ones(len(errors)), order)
