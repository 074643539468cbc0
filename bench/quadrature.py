"""Accuracy, error bars and speed of quadrature, beside kernel thinning."""

import argparse
import itertools
import time
import tracemalloc
from pathlib import Path

import numpy as np
from integrals import SAMPLES, Integrands, chain, draw, eight_schools, thinned

import centroidal as ct

N = 65_536
COLUMNS = 1, 2, 5, 10, 20, 50
SIZES = 8, 32, 64, 256, 1024
SCHOOLS = "centered_eight", "non_centered_eight"
METHODS = "rows", "free", "stratified", "centroid"


def geometric_mean(values, axis=None):
    return np.exp(np.mean(np.log(values), axis=axis))


def table(title, header, lines):
    print(f"\n### {title}\n\n| {' | '.join(map(str, header))} |")
    print("|---" * len(header) + "|")
    for name, *figures in lines:
        cells = [f"{a:.3g}" if a < 100 else f"{float(f'{a:.2g}'):.0f}" for a in figures]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def gains(x, halved, seed):
    """Return Monte Carlo's error over each rule's: (methods + 1, sizes, families).

    Errors are root mean squares over 32 integrands, against the sample's mean. The
    last rule is kernel thinning, which sets the sizes: those nearest `halved`.
    """
    f = Integrands(x, 32, seed)
    values = f(x)
    mean, variance = values.mean(axis=0), values.var(axis=0)
    found = []
    for kept in thinned(x, halved, seed):
        k = len(kept)
        estimates = [
            ct.quadrature(x, k, method=m, rng=seed).integrate(f) for m in METHODS
        ]
        errors = np.array([*estimates, values[kept].mean(axis=0)]) - mean
        found.append(np.mean(errors**2 / variance * k, axis=-1) ** -0.5)
    return np.stack(found, axis=1)


def accuracy(args):
    # Axes: columns, samples, methods, sizes, families.
    found = np.array(
        [
            [
                gains(draw(name, N, d, [args.seed, i], args.seed), SIZES, args.seed + i)
                for i, name in enumerate(SAMPLES)
            ]
            for d in COLUMNS
        ]
    )
    report_accuracy(found, args.plot)
    schools_accuracy(args.seed)


def schools_accuracy(seed):
    sizes = (15, 31, 62, 125, 250)
    schools = np.array(
        [gains(eight_schools(name).reshape(-1, 10), sizes, seed) for name in SCHOOLS]
    )
    means = geometric_mean(schools, (0, 3))
    lines = [(m, *row) for m, row in zip(METHODS, means / means[-1], strict=False)]
    lines.append(("rows, worst family over Monte Carlo", *schools[:, 0].min((0, 2))))
    table("Eight schools: gain over kernel thinning", ["K", *sizes], lines)


def report_accuracy(found, plot):
    means, header = geometric_mean(found, (1, 4)), ["d", *(f"K = {k}" for k in SIZES)]
    for index, method in enumerate(METHODS[:2]):
        ratios = means[:, index] / means[:, -1]
        lines = zip(COLUMNS, *ratios.T, geometric_mean(ratios, 1), strict=True)
        table(f'Gain of "{method}" over kernel thinning', [*header, "all K"], lines)
    lines = zip(COLUMNS, *means[:, :, SIZES.index(256)].T, strict=True)
    table("Gain over Monte Carlo, K = 256", ["d", *METHODS, "kernel thinning"], lines)
    by_family = np.mean(found[:, :, 0] ** -2, axis=1) ** -0.5
    lines = zip(Integrands.FAMILIES, *by_family[:, SIZES.index(256)], strict=True)
    title = 'Gain of "rows" over Monte Carlo'
    table(f"{title}, K = 256", ["family", *(f"d = {d}" for d in COLUMNS)], lines)
    lines = zip(COLUMNS, *by_family.min(axis=2).T, strict=True)
    table(f"{title}, worst family", header, lines)
    lines = zip(COLUMNS, *found[:, :, 0].min(axis=(1, 3)).T, strict=True)
    table(f"{title}, worst family in the worst single run", header, lines)
    if plot:
        plot_errors(means, plot)


def plot_errors(means, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
    plain = np.array(SIZES) ** -0.5
    for panel, d in zip(panels, (2, 5, 10), strict=True):
        *ours, peer = plain / means[COLUMNS.index(d)]
        for method, errors, marker in zip(METHODS, ours, "os^v", strict=True):
            panel.loglog(SIZES, errors, marker=marker, ms=4, label=f'"{method}"')
        panel.loglog(SIZES, peer, "k--", label="kernel thinning")
        panel.loglog(SIZES, plain, "k:", label="Monte Carlo")
        panel.set(title=f"d = {d}", xlabel="nodes, k")
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.set_xticks([], minor=True)
    panels[0].set_ylabel("error / standard deviation of f")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)


def sources(name, d, n, variant):
    """Return ways to draw (x, weights) from one distribution, given a generator."""

    def independent(rng):
        return draw(name, n, d, rng, variant), None

    def markov(rng):
        return chain(4, n // 4, d, 0.95, rng).reshape(n, d), None

    def importance(rng):
        x = 1.3 * rng.standard_normal((n, d))
        return x, np.exp(-(1 - 1.3**-2) * np.sum(x**2, axis=1) / 2)

    others = {"Markov chain": markov, "importance weights": importance}
    return {name: independent} | (others if name == "gaussian" else {})


def error_bars(name, d, args):
    """Yield (source, k, hits of the truth, hits of the sample's mean, narrowing)."""
    reference = draw(name, 2**22 if d < 10 else 2**20, d, args.seed, args.seed)
    f = Integrands(reference, 4, args.seed)
    truth = ct.integrate(f, reference, "all", independent=True)
    deviation = truth.error * len(reference) ** 0.5
    for source, make in sources(name, d, 2**14, args.seed).items():
        for run in range(args.runs):
            x, weights = make(
                np.random.default_rng([args.seed, d, run, 1, *name.encode()])
            )
            own = np.average(f(x), axis=0, weights=weights)
            for k in 64, 256:
                found = ct.integrate(f, x, k, weights=weights, rng=[d, run])
                hits = np.abs(found.estimate - truth.estimate) <= 2 * found.error
                own_hits = np.abs(found.estimate - own) <= 2 * found.rule_error
                yield source, d, k, hits, own_hits, deviation / k**0.5 / found.error


def schools_error_bars(name, args):
    """Yield the same for real chains. The other chains stand in for the truth."""
    x, rng = eight_schools(name), np.random.default_rng(args.seed)
    for _ in range(args.runs):
        f = Integrands(np.vstack(x), 4, rng)
        ours, others = np.split(rng.permutation(x), 2)
        truth, own = ct.integrate(f, others, "all"), f(np.vstack(ours)).mean(axis=0)
        for k in 64, 256:
            found = ct.integrate(f, ours, k, rng=rng)
            error = np.hypot(found.error, truth.error)
            hits = np.abs(found.estimate - truth.estimate) <= 2 * error
            own_hits = np.abs(found.estimate - own) <= 2 * found.rule_error
            yield "eight schools", 10, k, hits, own_hits, np.full(hits.shape, np.nan)


def coverage(args):
    cases = itertools.product(SAMPLES, (1, 2, 4, 6, 10, 30))
    runs = [run for name, d in cases for run in error_bars(name, d, args)]
    runs += [run for name in SCHOOLS for run in schools_error_bars(name, args)]
    source, d, k, hits, own_hits, narrowing = map(np.array, zip(*runs, strict=True))
    groups = {name: source == name for name in dict.fromkeys(source)}
    groups |= {f"d = {a}": d == a for a in np.unique(d)}
    groups |= {f"K = {a}": k == a for a in np.unique(k)} | {"all": k > 0}
    header = ["", *Integrands.FAMILIES, "all"]
    for title, found in ("error", hits), ("rule_error", own_hits):
        lines = [
            (name, *100 * found[which].mean(axis=(0, 2)), 100 * found[which].mean())
            for name, which in groups.items()
        ]
        table(f"Coverage of two times `{title}`, %", header, lines)
    plain = np.isin(source, list(SAMPLES))
    lines = [
        (
            a,
            *(
                geometric_mean(narrowing[plain & (d == a) & (k == b)])
                for b in (64, 256)
            ),
        )
        for a in np.unique(d)
    ]
    table("Monte Carlo's error over `error`", ["d", "K = 64", "K = 256"], lines)


def seconds(call, *args, repeats=3, **options):
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        call(*args, **options)
        best = min(best, time.perf_counter() - start)
    return best


def speed(args):
    from goodpoints.compress import compresspp_kt

    lines = []
    for d in 2, 10, 50:
        x = draw("gaussian", N, d, args.seed)
        ours = seconds(ct.quadrature, x, 256, rng=0)
        width = np.array([4.0 * d])
        peer = seconds(compresspp_kt, x, b"gaussian", width, g=4, seed=0, repeats=2)
        free = seconds(ct.quadrature, x, 256, method="free", rng=0, repeats=2)
        plan = seconds(ct.integration_plan, x, 256, rng=0)
        lines.append((d, ours, peer, peer / ours, free, plan))
    header = ["d", '"rows"', "kernel thinning", "ratio", '"free"', "plan"]
    table(f"Seconds for N = {N:,}, K = 256", header, lines)

    lines = []
    for dtype in "float64", "float32":
        x = np.random.default_rng(args.seed).standard_normal((10_000_000, 5), dtype)
        one_pass = seconds(ct.lloyd_step, x, x[:256])
        for call in ct.quadrature, ct.integration_plan:
            ours = seconds(call, x, 256, rng=0, repeats=2)
            tracemalloc.start()
            call(x, 256, rng=0)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            lines.append((f"{call.__name__}, {dtype}", ours, ours / one_pass, peak))
    header = ["", "seconds", "in calls of lloyd_step", "peak MB"]
    table("N = 1e7, d = 5, K = 256", header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (accuracy, coverage, speed)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=1, help="of samples and integrands")
    parser.add_argument("--runs", type=int, default=25, help="of each coverage case")
    parser.add_argument("--plot", type=Path, help="where to save error against K")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
