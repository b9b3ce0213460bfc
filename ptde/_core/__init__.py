"""The compiled core. It knows arrays only: no labels, no random numbers, no printing."""

from ptde._core.builds import available_builds, build_info
from ptde._core.design import Designs, Draw, Model
from ptde._core.fitting import Fit, NullFits, fit, null_fits
from ptde._core.spline import MAX_KNOTS, MIN_KNOTS, basis

__all__ = [
    "MAX_KNOTS",
    "MIN_KNOTS",
    "Designs",
    "Draw",
    "Fit",
    "Model",
    "NullFits",
    "available_builds",
    "basis",
    "build_info",
    "fit",
    "null_fits",
]
