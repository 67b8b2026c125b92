"""Bounds on a linear system with inputs, z' = A z + c + sum d_j b_j with |d_j| <= 1, over 0 <= s <= 1.

In coordinates y = W z, the inputs' part obeys |y|' <= M |y| + |W sum d_j b_j|, where M is W A W^-1 with its
off-diagonal entries made positive (Kamke's comparison theorem). W is any nearly orthogonal matrix.
"""

from typing import NamedTuple

from reach.arithmetic.rounding import NAN, least, most, padded, roundoff
from reach.core.exponential import exponential
from reach.core.matrices import absolute, product, size, transposed, weighted_size, zeros
from reach.kernels import Matrix, Vector, helper

ADDED, AVOIDABLE, STRAYED = range(3)


class LinearSystem(NamedTuple):
    slopes: Matrix  # A
    rate: Matrix  # c, as a column
    signals: Matrix  # the b_j, as columns
    noise: Vector  # a further box of inputs, for rounding
    avoidable: Vector  # a guess at the share of each signal that a shorter step would remove


@helper(allocates=True)
def compare(system: LinearSystem, starts: Matrix, axes: Matrix) -> tuple[Matrix, float]:
    """Along each row of `axes`: what the inputs have ADDED, its AVOIDABLE part, and how far runs from the
    zonotope `starts` have STRAYED from their chords. Then the error in each entry of taking W^T for W^-1.
    """
    states, count, inputs = len(axes), starts.shape[1], system.signals.shape[1]
    error, back, sizes = roundoff(2 * states + 2), transposed(axes), absolute(axes)
    gram, gram_size, skew = product(axes, back), product(sizes, absolute(back)), 0.0
    for i in range(states):
        gram[i, i] -= 1
        skew = most(skew, size(gram[i], states) + error * size(gram_size[i], states))
    # W^-1 = W^T (W W^T)^-1, and the rows of |I - W W^T| sum to at most `skew`.
    slack = 2 * skew if skew < 0.1 else NAN

    # Each entry of M is raised by the rounding of its two products, and by what W^T misses of W^-1.
    once, once_size = product(axes, system.slopes), product(sizes, absolute(system.slopes))
    metzler, twice = product(once, back), product(once, system.slopes)
    for i in range(states):
        lost = 2 * slack * size(once_size[i], states)
        for j in range(states):
            entry = metzler[i, j] if i == j else abs(metzler[i, j])
            metzler[i, j] = entry + (2 * error * weighted_size(once_size[i], sizes[j]) + lost)

    # The speed y' and the acceleration y'' of a run without inputs obey the same equation as y.
    rough, extent, fastest = zeros(1, states)[0], zeros(1, states)[0], zeros(1, states)[0]
    for i in range(states):
        rough[i] = system.noise[i] + error * size(system.signals[i], inputs)
        extent[i] = padded(size(starts[i], count), count)
    for i in range(states):
        fastest[i] = weighted_size(system.slopes[i], extent) + abs(system.rate[i, 0])
    signals, speeds, turns = product(axes, system.signals), product(once, starts), product(twice, starts)
    own_speed, own_turn, sources = product(axes, system.rate), product(once, system.rate), zeros(states, 4)
    for i in range(states):
        sources[i, 0] = size(signals[i], inputs) + weighted_size(axes[i], rough)
        sources[i, 1] = weighted_size(signals[i], system.avoidable)
        sources[i, 2] = (
            size(speeds[i], count) + abs(own_speed[i, 0]) + error * weighted_size(axes[i], fastest)
        )
        sources[i, 3] = size(turns[i], count) + abs(own_turn[i, 0])
        sources[i, 3] += 2 * error * weighted_size(once_size[i], fastest)
        for j in range(4):
            sources[i, j] = padded(sources[i, j], inputs + count + states)
    mid, radius = exponential(metzler, sources)
    bounds = zeros(3, states)
    for i in range(states):
        for j in range(4):
            sources[i, j] = padded(mid[i, states + j] + radius[i, states + j], 0)
        # A curve is within its length of its chord, and within a quarter of its total turning.
        bounds[ADDED, i], bounds[AVOIDABLE, i] = sources[i, 0], sources[i, 1]
        bounds[STRAYED, i] = least(sources[i, 2], 0.25 * sources[i, 3])
    return bounds, slack
