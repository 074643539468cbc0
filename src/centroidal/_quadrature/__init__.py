"""Expectations over a sample, from all of its rows or from a few weighted nodes."""

from ._integrate import integrate
from ._plan import IntegrationPlan, integration_plan
from ._result import IntegrationResult
from ._rule import QuadratureRule, quadrature
from ._sample import read_sample

__all__ = [
    "IntegrationPlan",
    "IntegrationResult",
    "QuadratureRule",
    "integrate",
    "integration_plan",
    "quadrature",
    "read_sample",
]
