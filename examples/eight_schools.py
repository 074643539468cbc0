"""A costly posterior expectation from 64 of 2000 draws, on NumPy and on JAX.

Eight schools tried coaching for an aptitude test (Rubin, 1981). If the study were
run again, what is each school's chance of reporting the largest effect? For one draw
from the posterior, that is an integral on a fine grid.

The draws come with ArviZ, whose developers made them with PyMC. This needs ArviZ and
the ``jax`` and ``plot`` extras, and writes eight_schools.png.
"""

import arviz as az
import jax.numpy as jnp
import numpy as np
import pandas as pd

import centroidal as ct
from centroidal import plot

NODES = 64
STANDARD_ERRORS = [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0]


def chance_of_coming_first(draws):
    """Take rows of (mu, tau, eight true effects); give eight chances for each."""
    xp = draws.__array_namespace__()
    reported = xp.linspace(-150, 150, 1001)
    z = (reported - draws[:, 2:, None]) / xp.asarray(STANDARD_ERRORS)[:, None]
    mass = xp.exp(-(z**2) / 2) + 1e-30
    mass = mass / xp.sum(mass, axis=2, keepdims=True)
    below = xp.cumulative_sum(mass, axis=2) - mass / 2
    all_below = xp.prod(below, axis=1, keepdims=True)
    return xp.sum(mass * all_below / below, axis=2)


posterior = az.load_arviz_data("non_centered_eight").posterior
chains = np.dstack([posterior["mu"], posterior["tau"], posterior["theta"]])

for library, x in ("NumPy", chains), ("JAX", jnp.asarray(chains)):
    # The rule has no error bar, and serves any number of functions.
    rule = ct.quadrature(x, NODES, rng=0)
    few = ct.integrate(chance_of_coming_first, x, NODES, rng=0)
    every = ct.integrate(chance_of_coming_first, x, "all")
    columns = {
        "rule": rule.integrate(chance_of_coming_first),
        "integrate": few.estimate,
        "error": few.error,
        "rule_error": few.rule_error,
        "all draws": every.estimate,
        "its error": every.error,
    }
    print(f"\n{library}: {few.n_evaluations} evaluations beside {every.n_evaluations}")
    print(pd.DataFrame(columns, posterior["school"]).to_string(float_format="%.4f"))

ax = plot.nodes(x, rule)  # JAX's, from the last turn of the loop.
ax.set(xlabel="mean effect, mu", ylabel="spread between schools, tau")
ax.figure.savefig("eight_schools.png")
