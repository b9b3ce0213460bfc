"""Bayesian pseudotime from a few marker genes."""

from ptde.ouija.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
