"""Enclose a zonotope in one with fewer generators."""

import numpy as np

from reach.core.interval import Array, quietly
from reach.core.ranges import TINY
from reach.core.tape import roundoff


@quietly
def fold(generators: Array, most: int) -> Array:
    """Rows that enclose the given rows: at most `most` of them, which must be over twice the dimension.

    Those that lie closest to the axes of a basis become one parallelotope in it. The basis is the states' own
    or the principal axes, whichever adds less mean width; the latter keeps repeated folds from wrapping.
    """
    generators = generators[abs(generators).max(1, initial=0) != 0]
    count, states = generators.shape
    if count <= most:
        return generators
    scale = abs(generators).sum(0) + TINY
    scaled = generators / scale
    bases = [np.eye(states)]
    if np.isfinite(scaled).all():
        bases.append(np.linalg.eigh(scaled.T @ scaled)[1])
    options = []
    for axes in bases:
        sizes = abs(scaled @ axes)
        order = np.argsort(sizes.sum(1) - sizes.max(1))
        folded, kept = np.split(order, [count - most + 2 * states])
        added = sizes[folded].sum() - np.linalg.norm(sizes[folded], axis=1).sum()
        options.append((added, axes, folded, kept))
    _, axes, folded, kept = min(options, key=lambda option: option[0])

    # Each folded row is exactly (coordinates @ directions) plus a small rest, which goes into a box.
    rows, coordinates, directions = generators[folded], scaled[folded] @ axes, axes.T * scale
    sides = abs(coordinates).sum(0) * (1 + roundoff(count))
    rest = abs(rows - coordinates @ directions).sum(0)
    rest += roundoff(states + 2) * (abs(rows).sum(0) + sides @ abs(directions))
    box = np.diag(rest * (1 + roundoff(count + states)) + TINY)
    return np.concatenate([generators[kept], sides[:, None] * directions, box])
