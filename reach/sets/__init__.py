"""Sets to compute with by hand, on the arithmetic of the core."""
