"""Checks of scalar arguments."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def check_integer(name: str, value: Any, *, low: int, high: int | None = None) -> int:
    """Return `value` as an int from `low` to `high`, both included."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is not None and low <= number and (high is None or number <= high):
        return number
    span = f"of at least {low}" if high is None else f"from {low} to {high}"
    error = TypeError if number is None else ValueError
    raise error(f"`{name}` is {value!r}. Pass an integer {span}.")


def check_real(
    name: str, value: Any, accept: Callable[[float], bool], expected: str
) -> float:
    """Return `value` as a float that passes `accept`, which `expected` describes."""
    scalar = hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0
    real = scalar and not isinstance(value, bool | str | complex)
    if real and accept(float(value)):
        return float(value)
    error = ValueError if real else TypeError
    raise error(f"`{name}` is {value!r}. Pass {expected}.")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        options = " or ".join(f'{name}="{choice}"' for choice in choices)
        raise ValueError(f"`{name}` is {value!r}. Pass {options}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, int | np.bool):
        raise TypeError(f"`{name}` is {value!r}. Pass True or False.")


def check_rng(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"`rng` is {rng!r}. Pass a non-negative integer seed, a "
            "numpy.random.Generator or None, whatever kind of array `x` is."
        ) from error
