"""What `integrate` returns."""

from dataclasses import dataclass

from .._arrays import Array, Host
from .._kernels import backend_of


@dataclass(frozen=True, eq=False)
class IntegrationResult:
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


def export_result(
    like: Array, estimate: Host, error: Host, rule_error: Host, n_evaluations: int
) -> IntegrationResult:
    """Copy a result to the device of `like`, in the caller's widest precision."""
    backend = backend_of(like)
    xp, (real, _) = backend.xp, backend.result_dtypes()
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
