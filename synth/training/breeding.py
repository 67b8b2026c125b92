"""New starts for gradient descent, made from the candidates that it has already improved."""

import numpy as np

from synth.training.space import ParameterSpace


def offspring(
    ranked: np.ndarray, space: ParameterSpace, random: np.random.Generator, count: int
) -> np.ndarray:
    """Children of (candidate, parameter) positions, which are ranked from best to worst.

    Each takes some parameters from a second parent and draws a few afresh. A local optimum is often wrong in
    one part of the model only, and another candidate may have that part right.
    """
    first, second = (ranked[(len(ranked) * random.random(count) ** power).astype(int)] for power in (2, 1))
    crossed = np.where(random.random(first.shape) < 0.3, second, first)
    afresh = random.random(first.shape) < random.uniform(0.1, 0.5, (count, 1))
    return np.where(afresh, space.draw(random, count), crossed)
