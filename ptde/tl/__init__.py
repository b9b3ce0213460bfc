"""Run on an AnnData and keep the results in it, by scanpy's conventions."""

from ptde.tl._de import get_result, pseudotime_de
from ptde.tl._ouija import get_ouija, ouija

__all__ = ["get_ouija", "get_result", "ouija", "pseudotime_de"]
