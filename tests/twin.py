"""A plain, slow twin of the core: dense design rows and a direct search of the REML criterion.

    V = −ℓ(β̂) + ½ λ β̂ᵀSβ̂ + ½ log|XᵀWX + λS| − ½ rank(S) log λ

`smoothing` is 1/λ. `dispersion` is 1/θ for the negative binomial and the variance for the Gaussian.
Writing β = T b, where T turns λS into diag(0, …, 0, 1, …, 1), absorbs the last term of V, so that
smoothing 0 (λ = ∞) is an ordinary value. So is dispersion 0 (Poisson).
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import gammaln


def cardinal_splines(knots, cyclic=False):
    """The cubic splines that are 1 at one knot and 0 at the others; a cycle's ends are one knot."""
    if cyclic:
        values = np.eye(len(knots) - 1)
        return CubicSpline(knots, np.vstack([values, values[0]]), bc_type="periodic")
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


def penalty(splines):
    """S = ∫ f″ f″ᵀ. The integrand is piecewise quadratic, so Simpson's rule is exact."""
    left, right = splines.x[:-1], splines.x[1:]
    points = np.concatenate([left, (left + right) / 2, right])
    weights = np.outer([1, 4, 1], right - left).ravel() / 6
    curvature = splines(points, 2)
    return curvature.T @ (weights[:, None] * curvature)


def centring(basis):
    """The Householder reflection that maps the column means onto the first axis, less that axis."""
    return np.linalg.qr(basis.mean(axis=0)[:, None], mode="complete")[0][:, 1:]


class NegativeBinomial:
    """Log link; the variance is μ + dispersion μ²."""

    @staticmethod
    def start(y):
        return np.log(y.mean())

    @staticmethod
    def small_dispersion(y):
        return 1e-3 / max(y.mean(), 1)

    @staticmethod
    def constant(y, dispersion):
        """The terms of the log density without μ: log Γ(y + θ) − log Γ(θ) − y log θ − log y!."""
        if dispersion == 0:
            return -gammaln(y + 1)
        theta = 1 / dispersion
        if theta < 300:
            rising = gammaln(y + theta) - gammaln(theta) - y * np.log(theta)
        else:  # Stirling's series, as the difference above cancels.
            rising = (y + theta - 0.5) * np.log1p(y / theta) - y - y / (12 * theta * (y + theta))
        return rising - gammaln(y + 1)

    @staticmethod
    def kernel(y, eta, dispersion):
        """The terms of the log density with μ."""
        if dispersion == 0:
            return y * eta - np.exp(eta)
        return y * eta - (y + 1 / dispersion) * np.log1p(dispersion * np.exp(eta))

    @staticmethod
    def derivatives(y, eta, dispersion):
        """Score, observed information and expected information, with respect to η."""
        mu = np.exp(eta)
        excess = 1 + dispersion * mu
        return (y - mu) / excess, (1 + dispersion * y) * mu / excess**2, mu / excess


class Gaussian:
    """Identity link; the variance is the dispersion."""

    @staticmethod
    def start(y):
        return y.mean()

    @staticmethod
    def small_dispersion(y):
        return 1e-6 * y.var()

    @staticmethod
    def constant(y, dispersion):
        return np.full(len(y), -0.5 * np.log(2 * np.pi * dispersion))

    @staticmethod
    def kernel(y, eta, dispersion):
        return -0.5 * (y - eta) ** 2 / dispersion

    @staticmethod
    def derivatives(y, eta, dispersion):
        information = np.full(len(y), 1 / dispersion)
        return (y - eta) / dispersion, information, information


FAMILIES = {"nb": NegativeBinomial, "gaussian": Gaussian}


@dataclass(frozen=True)
class Fit:
    smoothing: float
    dispersion: float
    criterion: float
    log_likelihood: float
    edf: float
    rank: float
    statistic: float
    fixed_statistics: np.ndarray  # for both signs of the cross term
    coefficients: np.ndarray  # the linear predictor at the knots, without offset or covariates
    covariance: np.ndarray  # of those coefficients


def wald_statistics(beta, covariance, gram, rank):
    """Wood's (2013) statistic of fractional rank, with its cross term added and subtracted."""
    if rank < 1e-12:  # A cyclic smooth with λ = ∞ has nothing left.
        return np.zeros(2)
    root = np.linalg.cholesky(gram).T
    variances, vectors = np.linalg.eigh(root @ covariance @ root.T)
    variances, vectors = variances[::-1], vectors[:, ::-1]
    vectors = vectors * np.where(vectors[0] < 0, -1, 1)
    rank = max(round(rank, 12), 1)
    k, nu = int(rank), rank % 1
    used = int(np.ceil(rank))
    z = vectors[:, :used].T @ root @ beta / np.sqrt(variances[:used])
    if nu == 0:
        return np.full(2, z @ z)
    cross = np.sqrt(2 * nu * (1 - nu)) * z[k - 1] * z[k]
    return z[:k] @ z[:k] + nu * z[k] ** 2 + np.array([cross, -cross])


class Gene:
    """One gene's model. The design's columns are the intercept, the covariates and the smooth."""

    def __init__(
        self, y, time, knots, *, offset=0.0, weights=1.0, covariates=None, cyclic=False, family="nb"
    ):
        self.y = np.asarray(y, dtype=float)
        n = len(self.y)
        self.offset = np.broadcast_to(offset, n)
        self.weights = np.broadcast_to(weights, n)
        self.family = FAMILIES[family]

        splines = cardinal_splines(knots, cyclic)
        centre = centring(splines(time))
        fixed = np.column_stack([np.ones(n)] + ([] if covariates is None else [covariates]))
        self.design = np.column_stack([fixed, splines(time) @ centre])
        self.smooth = slice(fixed.shape[1], None)
        size = self.design.shape[1]

        self.to_knots = np.zeros((len(knots), size))
        self.to_knots[:, 0] = 1
        self.to_knots[:, self.smooth] = splines(knots) @ centre

        # Centring takes the constant out of S's null space; the line stays, unless on a cycle.
        roughness, vectors = np.linalg.eigh(centre.T @ penalty(splines) @ centre)
        self.penalised = np.arange(size) >= size - (len(knots) - 2)
        self.axes = np.eye(size)
        self.axes[self.smooth, self.smooth] = vectors
        self.axes[:, self.penalised] /= np.sqrt(roughness[-(len(knots) - 2) :])

    def _transform(self, smoothing):
        """T, for which β = T b makes λ βᵀSβ the sum of the penalised b²."""
        return self.axes * np.where(self.penalised, np.sqrt(smoothing), 1)

    def _gram(self, x, information):
        return x.T @ ((self.weights * information)[:, None] * x)

    def _maximise(self, x, dispersion):
        """The penalised maximum b and its loss, by Newton's method with step halving."""

        def loss(b):
            with np.errstate(over="ignore"):
                kernel = self.family.kernel(self.y, self.offset + x @ b, dispersion)
            return -self.weights @ kernel + 0.5 * b @ (self.penalised * b)

        b = np.zeros(x.shape[1])
        b[0] = self.family.start(self.y) - self.offset.mean()
        value = loss(b)
        for _ in range(200):
            score, observed, _ = self.family.derivatives(self.y, self.offset + x @ b, dispersion)
            gradient = x.T @ (self.weights * score) - self.penalised * b
            step = np.linalg.solve(self._gram(x, observed) + np.diag(self.penalised), gradient)
            if step @ gradient < 1e-12:
                return b + step, loss(b + step)
            while not (trial := loss(b + step)) <= value + 1e-12 * abs(value):
                step /= 2
            b, value = b + step, trial
        raise RuntimeError("Newton's method did not converge")

    def criterion(self, smoothing, dispersion):
        """V, up to a constant that depends on the design alone."""
        x = self.design @ self._transform(smoothing)
        b, loss = self._maximise(x, dispersion)
        _, observed, _ = self.family.derivatives(self.y, self.offset + x @ b, dispersion)
        log_det = np.linalg.slogdet(self._gram(x, observed) + np.diag(self.penalised))[1]
        return loss - self.weights @ self.family.constant(self.y, dispersion) + 0.5 * log_det

    def at(self, smoothing, dispersion):
        """The fit at a given smoothing and dispersion."""
        transform = self._transform(smoothing)
        beta = transform @ self._maximise(self.design @ transform, dispersion)[0]
        eta = self.offset + self.design @ beta
        information = self._gram(self.design, self.family.derivatives(self.y, eta, dispersion)[2])

        # V_β = (I + λS)⁻¹ and F = V_β I
        precision = transform.T @ information @ transform + np.diag(self.penalised)
        covariance = transform @ np.linalg.solve(precision, transform.T)
        influence = covariance @ information
        s = self.smooth
        rank = np.diag(2 * influence - influence @ influence)[s].sum()

        def statistics(gram):
            return wald_statistics(beta[s], covariance[s, s], gram[s, s], rank)

        density = self.family.kernel(self.y, eta, dispersion)
        density += self.family.constant(self.y, dispersion)
        return Fit(
            smoothing=smoothing,
            dispersion=dispersion,
            criterion=self.criterion(smoothing, dispersion),
            log_likelihood=self.weights @ density,
            edf=np.trace(influence),
            rank=rank,
            statistic=statistics(self.design.T @ self.design)[0],
            fixed_statistics=statistics(information),
            coefficients=self.to_knots @ beta,
            covariance=self.to_knots @ covariance @ self.to_knots.T,
        )

    def _small_smoothing(self, dispersion):
        """A smoothing that adds about 0.01 degrees of freedom to the unpenalised fit."""
        x = self.design @ self._transform(0)
        eta = self.offset + x @ self._maximise(x, dispersion)[0]
        expected = self.family.derivatives(self.y, eta, dispersion)[2]
        return 0.01 / np.trace(self._gram(self.design @ self.axes[:, self.penalised], expected))

    def at_edf(self, edf, dispersion):
        """The fit at the smoothing that gives these effective degrees of freedom."""
        unit = self._small_smoothing(dispersion)

        def excess(u):
            return self.at(_stretch(u, unit), dispersion).edf - edf

        u = 0 if excess(0) >= 0 else brentq(excess, 0, _REACH, xtol=1e-10)
        return self.at(_stretch(u, unit), dispersion)

    def fit(self):
        """The global minimum of V: scan the smoothing, then polish every local minimum."""
        dispersion_unit = self.family.small_dispersion(self.y)

        def profile(smoothing):
            return minimize_scalar(
                lambda v: self.criterion(smoothing, _stretch(v, dispersion_unit)),
                bounds=(0, _REACH),
                options={"xatol": 0.01},
            )

        units = self._small_smoothing(_stretch(profile(0).x, dispersion_unit)), dispersion_unit
        grid = np.arange(0, _REACH, 0.5)
        scan = [profile(_stretch(u, units[0])) for u in grid]
        values = np.array([np.inf] + [point.fun for point in scan] + [np.inf])
        minima = np.flatnonzero((values[1:-1] <= values[:-2]) & (values[1:-1] < values[2:]))
        fits = [self._polish(np.array([grid[i], scan[i].x]), units) for i in minima]
        return min(fits, key=lambda fit: fit.criterion)

    def _polish(self, start, units):
        best = minimize(
            lambda point: self.criterion(*_stretch(point, units)),
            start,
            method="Nelder-Mead",
            options={"initial_simplex": start + 0.2 * np.eye(3, 2, -1), "xatol": 1e-5},
        )
        # The search can only approach λ = ∞ and θ = ∞.
        return self.at(*_stretch(np.where(np.abs(best.x) < 1e-2, 0, best.x), units))


_REACH = 12  # _stretch(_REACH, unit) is 7e9 units


def _stretch(u, unit):
    """A search scale that is logarithmic far out, yet has 0 as an ordinary point."""
    return np.multiply(unit, np.sinh(u) ** 2)
