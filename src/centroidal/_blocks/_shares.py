"""Decide which worker computes on which chunks."""

from collections.abc import Collection, Mapping, Sequence


def share_out(
    sizes: Sequence[int],
    holders: Sequence[Collection[str]],
    threads: Mapping[str, int],
    *,
    may_move: bool,
) -> dict[str, list[int]]:
    """Give each chunk to a worker that holds it, or else that has too little to do.

    Every pass waits for the slowest worker, so to move a chunk once soon pays.
    """
    fair = sum(sizes) / sum(threads.values())
    loads = dict.fromkeys(threads, 0.0)
    shares: dict[str, list[int]] = {worker: [] for worker in threads}

    def give(index: int, worker: str) -> None:
        shares[worker].append(index)
        loads[worker] += sizes[index] / threads[worker]

    left = []
    for index in sorted(range(len(sizes)), key=lambda index: len(holders[index])):
        known = sorted(worker for worker in holders[index] if worker in threads)
        worker = min(known, key=loads.__getitem__, default=None)
        if worker is None or (may_move and loads[worker] >= fair):
            left.append(index)
        else:
            give(index, worker)
    for index in left:
        give(index, min(loads, key=loads.__getitem__))
    return {worker: sorted(share) for worker, share in shares.items() if share}
