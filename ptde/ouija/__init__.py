"""Bayesian pseudotime from a few marker genes."""

from ptde.ouija.api import ConvergenceWarning, fit
from ptde.ouija.result import Fit, States
from ptde.ouija.simulation import Simulation, simulate

__all__ = ["ConvergenceWarning", "Fit", "Simulation", "States", "fit", "simulate"]
