"""Systems, the sets of their runs, and the tape that solvers read."""
