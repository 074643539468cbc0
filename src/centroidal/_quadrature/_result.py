"""What `integrate` returns."""

from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Host, to_host
from .._kernels import backend_of
from .._results import Result, Summary, as_text

_UNSEEN_HITS = 1.5
"""An event that k draws all miss has probability below 3 / k, at 95% confidence."""


@dataclass(frozen=True, eq=False, repr=False)
class IntegrationResult(Result):
    """An expectation. Its arrays are of the data's kind, shaped like one value of f.

    Attributes
    ----------
    estimate : array
    error : array
        The standard error of `estimate` as an estimate of the true expectation.
    rule_error : array
        The part of `error` that is measured against the mean over all rows.
        The rest is the sample's own; their squares add up.
    n_evaluations : int
        The number of rows at which `f` was evaluated.
    """

    estimate: Array
    error: Array
    rule_error: Array
    n_evaluations: int

    def _summary(self) -> Summary:
        estimate, error = to_host(self.estimate), to_host(self.error)
        shown = np.isfinite(error) & (error > 0)
        ratio = np.max(np.abs(estimate)[shown] / error[shown], initial=1)
        # Down to the error's second digit.
        digits = int(np.clip(np.log10(ratio) + 3, 4, 17))
        return Summary("", vars(self) | {"estimate": as_text(estimate, digits)})


def error_of_equal_values(value: Host, is_boolean: bool, count: float) -> Host:
    """Bound what `count` equal values may have missed, as an indicator's would."""
    step = 1.0 if is_boolean else np.where(value == 0, np.inf, np.abs(value))
    return np.asarray(step * _UNSEEN_HITS / count)


def export_result(
    like: Array, estimate: Host, error: Host, rule_error: Host, n_evaluations: int
) -> IntegrationResult:
    """Copy a result to the device of `like`, in the caller's widest precision."""
    backend = backend_of(like)
    xp, (real, _) = backend.xp, backend.result_dtypes()
    if real == xp.float32:
        rounding = np.abs(estimate) * 2.0**-24
        error = np.hypot(error, rounding)
        rule_error = np.where(rule_error > 0, np.hypot(rule_error, rounding), 0)
    with backend.scope():
        is_complex = estimate.dtype.kind == "c"
        dtype = xp.result_type(real, xp.complex64) if is_complex else real
        # Adding makes NumPy's 0-d arrays scalars.
        return IntegrationResult(
            backend.put(estimate, dtype) + 0,
            backend.put(error, real) + 0,
            backend.put(rule_error, real) + 0,
            n_evaluations,
        )
