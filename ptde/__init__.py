"""Find genes whose expression changes along single-cell pseudotime."""

from ptde import ouija, tl, trajectory
from ptde._core import build_info
from ptde.de import pseudotime_de
from ptde.ensemble import Ensemble
from ptde.results import Result
from ptde.simulate import simulate
from ptde.subsampling import subsample

__all__ = [
    "Ensemble",
    "Result",
    "build_info",
    "ouija",
    "pseudotime_de",
    "simulate",
    "subsample",
    "tl",
    "trajectory",
]
