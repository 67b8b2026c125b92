"""Enclose a zonotope in one with fewer generators."""

import numpy as np

from reach.arithmetic.rounding import TINY, quietly, roundoff
from reach.kernels import Matrix


@quietly
def fold(generators: Matrix, most: int) -> Matrix:
    """Columns that enclose the given ones: at most `most` of them, which must be over twice the dimension.

    Those that lie closest to the axes of a basis become one parallelotope in it. The basis is the states' own
    or the principal axes, whichever adds less mean width; the latter keeps repeated folds from wrapping
    (Kopetzki, Schürmann and Althoff, Methods for order reduction of zonotopes, 2017).
    """
    states, count = generators.shape
    if count <= most:
        return generators
    scale = (abs(generators).sum(1) + TINY)[:, None]
    scaled, cut = generators / scale, count - most + 2 * states
    gram = scaled @ scaled.T
    options = []
    for axes in [np.eye(states), *([np.linalg.eigh(gram)[1]] if np.isfinite(gram).all() else [])]:
        coordinates = axes.T @ scaled
        sizes = abs(coordinates)
        total = sizes.sum(0)
        order = np.argpartition(total - sizes.max(0), cut - 1)
        added = (total - np.sqrt((sizes * sizes).sum(0)))[order[:cut]].sum()
        options.append((added, axes, coordinates, order))
    _, axes, coordinates, order = min(options, key=lambda option: option[0])

    # Each folded column is exactly (directions @ coordinates) plus a small rest, which goes into a box.
    folded, coordinates, directions = generators[:, order[:cut]], coordinates[:, order[:cut]], axes * scale
    sides = abs(coordinates).sum(1) * (1 + roundoff(count))
    rest = abs(folded - directions @ coordinates).sum(1)
    rest += roundoff(states + 2) * (abs(folded).sum(1) + abs(directions) @ sides)
    box = np.diag(rest * (1 + roundoff(count + states)) + TINY)
    return np.concatenate([generators[:, order[cut:]], directions * sides, box], axis=1)
