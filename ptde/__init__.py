"""Find genes whose expression changes along single-cell pseudotime."""
