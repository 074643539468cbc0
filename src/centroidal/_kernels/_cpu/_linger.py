"""Wait for another thread without going to sleep."""

from numba import types

from ..._arrays import Host
from ._compile import hot_kernel

_LOOKS = 600
"""They take a few tenths of a millisecond."""

_sched_yield = types.ExternalFunction("sched_yield", types.intc())


@hot_kernel
def linger(counter: Host, value: int) -> None:
    for _ in range(_LOOKS):
        if counter[0] >= value:
            return
        _sched_yield()  # The other thread may be waiting for this very core.
