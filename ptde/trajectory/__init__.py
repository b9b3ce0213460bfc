"""Built-in ways to infer pseudotime, which `pseudotime_de` repeats on every subsample."""

from ptde.trajectory.base import InferenceError, Method
from ptde.trajectory.pc1 import PC1

__all__ = ["PC1", "InferenceError", "Method"]
