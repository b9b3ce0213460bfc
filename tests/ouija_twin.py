"""Ouija's density in plain NumPy and SciPy, to check the compiled one against."""

import numpy as np
from scipy import special, stats

from ptde.ouija.model import expected


def log_terms(values, parameters, transient, time, censored=False):
    """The log likelihood of values (..., genes) that broadcast against times × genes."""
    mu = expected(parameters, transient, time)
    eta = parameters["beta"][0] + parameters["beta"][1] * mu
    scale = np.sqrt((1 + parameters["phi"]) * mu + 0.01)
    return log_observed(values, mu, scale, eta, censored).sum(axis=-1)


def log_observed(values, mu, scale, eta, censored):
    kept = stats.t.logpdf(values, 10, mu, scale)
    if censored:
        kept = np.where(values == 0, stats.t.logcdf(0, 10, mu, scale), kept)
    kept += special.log_expit(-eta)
    return np.where(values == 0, np.logaddexp(special.log_expit(eta), kept), kept)


def log_joint(model, x, time):
    """Cells × times: the log density of a cell's values and its time."""
    prior = -0.5 * ((time - model.priors.t_mean) / model.priors.t_sd) ** 2
    at = model.constrain(x)
    return log_terms(model.values[:, None], at, model.transient, time, model.censored) + prior


def log_jacobian(parameters):
    positive = np.hstack([parameters[name] for name in ("mu0", "b", "phi", "h")])
    unit = np.hstack([parameters["t0"], parameters["p"]])
    return np.log(positive).sum() + np.log(unit * (1 - unit)).sum()


def log_prior(model, x):
    at, priors, peak = model.constrain(x), model.priors, model.transient
    total = stats.gamma.logpdf(at["mu0"], at["h"] / 2, scale=2).sum()
    total += (priors.phi_shape - 1) * np.log(at["phi"]) - priors.phi_rate * at["phi"]
    total -= 0.5 * np.sum(((at["beta"] - priors.beta_mean) / priors.beta_sd) ** 2)
    for name, used in (("k", ~peak), ("t0", ~peak), ("p", peak), ("b", peak)):
        mean, sd = (
            np.broadcast_to(getattr(priors, f"{name}_{role}"), peak.shape)[used]
            for role in ("mean", "sd")
        )
        total -= 0.5 * np.sum(((at[name] - mean) / sd) ** 2)
    return total + log_jacobian(at)


def log_density(model, x, n_nodes=400):
    """With Gauss–Legendre quadrature where the times are free."""
    if model.time is not None:
        at = model.constrain(x)
        cells = log_terms(model.values, at, model.transient, model.time, model.censored)
    else:
        nodes, weights = special.roots_sh_legendre(n_nodes)
        cells = special.logsumexp(log_joint(model, x, nodes), b=weights, axis=1)
    return cells.sum() + log_prior(model, x)


def gene_log_density(model, x):
    """That of a GeneModel, up to a constant."""
    at = model.constrain(x)
    share = expected(at | {"mu0": [0.5]}, model.transient, model.time)
    mu = at["baseline"] + 2 * at["mu0"] * share
    scale = np.sqrt((1 - share) * at["noise_off"] ** 2 + share * at["noise_on"] ** 2 + 1e-4)
    eta = at["dropout"] + at["dropout_slope"] * share
    total = log_observed(model.values, mu, scale, eta, censored=True).sum()
    shape, location = np.hstack([at["k"], at["b"], at["t0"], at["p"]])
    means, sds = model.priors.by_gene(model.transient).reshape(2, 2).T
    total += stats.norm.logpdf([shape, location], means, sds).sum()
    total += np.log(location * (1 - location)) + np.log(at["b"]).sum()
    # The baseline's share of the top is 1 − (1 + eᵃ)^−0.1.
    low = (at["baseline"] / (at["baseline"] + 2 * at["mu0"])).item()
    total += stats.beta.logpdf(low, 1, 3) + np.log1p(-low) + special.log_expit(x[3])
    means, sds = [np.log(0.5), -1.5, -1.5, 0, -2], [1, 1, 1, 2.5, 2]
    return total + stats.norm.logpdf(x[[0, 4, 5, 6, 7]], means, sds).sum()
