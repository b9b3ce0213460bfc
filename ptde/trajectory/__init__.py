"""Built-in ways to infer pseudotime, which `pseudotime_de` repeats on every subsample."""

from ptde.trajectory.base import InferenceError, Method
from ptde.trajectory.cyclic import Cyclic
from ptde.trajectory.diffusion import DiffusionPseudotime
from ptde.trajectory.ouija import Ouija
from ptde.trajectory.pc1 import PC1
from ptde.trajectory.principal_graph import PrincipalGraph
from ptde.trajectory.slingshot import Slingshot

__all__ = [
    "PC1",
    "Cyclic",
    "DiffusionPseudotime",
    "InferenceError",
    "Method",
    "Ouija",
    "PrincipalGraph",
    "Slingshot",
]
