"""Trial boxes for the steps of a box, and how accurate such a step was."""

from typing import NamedTuple

from reach.arithmetic.ends import magnitude
from reach.control.strides import FLOOR, Stretch
from reach.core.ranges import ends_of
from reach.kernels import Matrix, Vector, helper


class BoxHints(NamedTuple):
    speed: Matrix  # [state, side]: how fast each side moves outwards
    peak: Vector


@helper(inline=True)
def propose_box(old: Matrix, step: float, hints: BoxHints, trial: Matrix) -> None:
    for state in range(len(old)):
        pad = 2.0**-36 * magnitude(ends_of(old, state)) + FLOOR
        trial[state, 0] = old[state, 0] - (pad + hints.speed[state, 0] * step)
        trial[state, 1] = old[state, 1] + (pad + hints.speed[state, 1] * step)


@helper(inline=True)
def review_step(
    old: Matrix, new: Matrix, stretch: Stretch, stride: float, valid: bool, hints: BoxHints
) -> float:
    """Learn the sides' speeds. Returns the factor by which the step was too long to be accurate."""
    excess = 0.0
    for state in range(len(old)):
        hints.peak[state] = max(hints.peak[state], magnitude(ends_of(old, state)))
        for side in range(2):
            outwards = (new[state, side] - old[state, side]) * (2 * side - 1) if valid else 0.0
            excess = max(excess, abs(outwards) / (stretch.tolerance * hints.peak[state] + FLOOR))
            seen = (1.5 * max(outwards, 0.0) + 0.2 * abs(outwards)) / (stride * stretch.length)
            hints.speed[state, side] = max(seen, 0.6 * hints.speed[state, side])
    # A state that starts at 0 has no scale yet, so short steps count as accurate.
    return min(excess, 32 * stride / stretch.longest)
