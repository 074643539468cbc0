"""Expectations over a sample, from all of its rows or from a few weighted nodes."""

from ._integrate import IntegrationResult, integrate
from ._rule import QuadratureRule, quadrature

__all__ = ["IntegrationResult", "QuadratureRule", "integrate", "quadrature"]
