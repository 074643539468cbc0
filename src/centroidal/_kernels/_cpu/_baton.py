"""Let threads wait for each other without going to sleep.

A thread that finds the GIL taken sleeps, and waking it can cost as much as a small
block's whole pass. So a *baton* shadows the GIL: a long kernel drops it as it starts,
and waits awake to pick it up before it returns. It guards nothing, and no wait lasts.
"""

import os
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..._arrays import Host
from ._compile import hot_kernel, inline

_CAN_YIELD = hasattr(os, "sched_yield")
_LOOKS_FOR_BATON, _LOOKS_FOR_WORK = 200, 600
"""Together they take a few tenths of a millisecond."""

BATON = np.zeros(1, np.int64)
"""Kernels take it as an argument, since Numba would compile in a copy."""

_sched_yield = types.ExternalFunction("sched_yield", types.intc())


def _swap(typing: Any, baton: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = context.make_array(baton)(context, builder, args[0]).data
        return builder.atomic_rmw("xchg", address, args[1], "monotonic")

    return types.int64(baton, types.int64), emit


_exchange = intrinsic(_swap)


@inline
def _give_way() -> bool:
    if _CAN_YIELD:
        _sched_yield()  # The other thread may be waiting for this very core.
    return _CAN_YIELD


@inline
def drop(baton: Host) -> None:
    _exchange(baton, 0)


@inline
def pick_up(baton: Host) -> None:
    for _ in range(_LOOKS_FOR_BATON):
        if _exchange(baton, 1) == 0 or not _give_way():
            return


@hot_kernel
def linger(counter: Host, value: int, baton: Host) -> None:
    drop(baton)
    for _ in range(_LOOKS_FOR_WORK):
        if counter[0] >= value:
            pick_up(baton)
            return
        if not _give_way():
            return
