"""Ouija's density in plain NumPy and SciPy, to check the compiled one against."""

import numpy as np
from scipy import special, stats

from ptde.ouija.model import expected


def log_terms(values, parameters, transient, time):
    """The log likelihood of values (..., genes) that broadcast against times × genes."""
    mu = expected(parameters, transient, time)
    eta = parameters["beta"][0] + parameters["beta"][1] * mu
    scale = np.sqrt((1 + parameters["phi"]) * mu + 0.01)
    kept = stats.t.logpdf(values, 10, mu, scale) + special.log_expit(-eta)
    return np.where(values == 0, np.logaddexp(special.log_expit(eta), kept), kept).sum(axis=-1)


def log_joint(model, x, time):
    """Cells × times: the log density of a cell's values and its time."""
    prior = -0.5 * ((time - model.priors.t_mean) / model.priors.t_sd) ** 2
    return log_terms(model.values[:, None], model.constrain(x), model.transient, time) + prior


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
        cells = log_terms(model.values, model.constrain(x), model.transient, model.time)
    else:
        nodes, weights = special.roots_sh_legendre(n_nodes)
        cells = special.logsumexp(log_joint(model, x, nodes), b=weights, axis=1)
    return cells.sum() + log_prior(model, x)
