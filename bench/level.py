"""Simulate the selective tests: false rejections at 5%, coverage, and power."""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scenarios import GROUPS
from scipy import stats

import centroidal as ct

REFUSALS = "centroidal.dither", "too few to estimate", "distinct rows"


def simulate(group, runs, name):
    """Return the outcomes of the runs that were tested, and how many were refused."""
    rng = np.random.default_rng(zlib.crc32(f"{group} {name}".encode()))
    outcomes, refused = [], 0
    with ct.config(threads=1, kernels="cpu"):
        while len(outcomes) + refused < runs:
            try:
                if (outcome := GROUPS[group][name](rng)) is not None:
                    outcomes.append(outcome)
            except ValueError as error:
                if not any(text in str(error) for text in REFUSALS):
                    raise
                refused += 1
    return outcomes, refused


def covers(outcome):
    low, high = outcome.test.confidence_interval(0.95)
    return low <= outcome.truth <= high


def row(group, runs, name):
    outcomes, refused = simulate(group, runs, name)
    cells = [name, f"{refused / runs:.1%}", "-", "-", "-", "-"]
    if len(outcomes) >= min(runs / 2, 100):
        pvalues = np.array([outcome.test.pvalue for outcome in outcomes])
        cells[2] = f"{np.mean([outcome.test.exact for outcome in outcomes]):.0%}"
        cells[3] = f"{np.mean(pvalues < 0.05):.2%}"
        cells[4] = f"{stats.kstest(pvalues, 'uniform').pvalue:.3f}"
        if outcomes[0].truth is not None:
            cells[5] = f"{np.mean([covers(outcome) for outcome in outcomes]):.2%}"
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", help=f"of {', '.join(GROUPS)}; default all"
    )
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only", default="", help="text in the names of the studies")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        run_all = pool.map if options.jobs > 1 else map
        for group in options.groups or GROUPS:
            print(f"\n| {group} | refused | exact | p < 0.05 | uniformity | covered |")
            print("|---" * 6 + "|")
            names = [name for name in GROUPS[group] if options.only in name]
            for line in run_all(partial(row, group, options.runs), names):
                print(line, flush=True)


if __name__ == "__main__":
    main()
