"""How accurate a Taylor step was, and the degrees that its terms need."""

import math

from reach.arithmetic.rounding import most
from reach.control.strides import FLOOR
from reach.control.trial_boxes import Hints
from reach.core.gradients import RADIUS, size_of
from reach.core.matrices import weighted_size
from reach.core.sets import Set
from reach.core.taylor_step import TaylorWork
from reach.kernels import helper
from reach.model.tape import Tape

# A step may add these shares of errors that no shorter step would avoid.
_OF_TRUNCATION, _OF_WRAPPING, _OF_DRIFT = 0.05, 0.02, 0.05
_OF_SPREAD = 1e-3  # what higher orders may add to the zonotope in any case
_NARROW = 1e-3  # a width this far below the widest counts as that wide
_NEGLIGIBLE = 0.03  # of the first term's error: the size of a degree that a later term can drop
_PROBE_EVERY = 4  # steps, after which each term tries one more degree


@helper(inline=True)
def excess_length(tape: Tape, old: Set, tolerance: float, work: TaylorWork, hints: Hints) -> float:
    """The factor by which the step was too long to be accurate."""
    states, order, slopes = tape.variables, len(hints.degrees), work.slopes.gradient
    widest = remainder = first = later = 0.0
    for state in range(states):
        hints.weights[state] = work.near.ends[state, 1] - work.near.ends[state, 0] + hints.allowed[state]
        widest = max(widest, hints.weights[state])
    for state in range(states):
        hints.weights[state] = weight = hints.carried[state] / (hints.weights[state] + _NARROW * widest)
        truncation = work.models.radius[state, 1]
        wrapping = weighted_size(slopes[state, 1, RADIUS], old.spread)
        allowed = _OF_TRUNCATION * truncation + _OF_WRAPPING * wrapping + _OF_DRIFT * work.drift[state]
        lagrange = size_of(work.lagrange.value, state, order + 1)
        remainder = most(remainder, hints.carried[state] * lagrange / (hints.allowed[state] + allowed))
        # Higher orders overestimate as exp(step |slopes|), so they may add no more than the first does.
        first += weight * (truncation + wrapping + _OF_SPREAD * old.spread[state] + hints.allowed[state])
        for k in range(2, order + 1):
            later += weight * (
                work.models.radius[state, k] + weighted_size(slopes[state, k, RADIUS], old.spread)
            )
    excess = most(remainder ** (1 / order), math.sqrt(later / first))
    return most(excess, math.sqrt(_switching(tape, tolerance, work, hints, widest)))


@helper(inline=True)
def _switching(tape: Tape, tolerance: float, work: TaylorWork, hints: Hints, widest: float) -> float:
    """What stand-ins add because the step crosses their kinks, over what is tolerated."""
    states, gradient, worst = tape.variables, work.signals.gradient, 0.0
    for state in range(states if len(tape.rough) else 0):
        avoidable = pushed = 0.0
        for signal in range(len(tape.rough)):
            before, during = work.near.deviation[tape.rough[signal]], work.far.deviation[tape.rough[signal]]
            if during > 0:
                push = (
                    abs(gradient[state, 1, 0, states + signal]) + gradient[state, 1, RADIUS, states + signal]
                )
                avoidable, pushed = avoidable + push * max(0.0, 1 - 2 * before / during), pushed + push
        width = work.near.ends[state, 1] - work.near.ends[state, 0] + pushed + _NARROW * widest
        worst = most(
            worst,
            hints.carried[state]
            * avoidable
            / (0.03 * math.sqrt(tolerance) * (hints.scale[state] + 500 * width) + FLOOR),
        )
    return worst


@helper(inline=True)
def adapt_degrees(work: TaylorWork, steps: int, hints: Hints) -> None:
    """Later terms in time are small, so they need less of the polynomial, which saves most of the work."""
    degrees, models, unavoidable = hints.degrees, work.models, 0.0
    for state in range(len(hints.weights)):
        unavoidable += hints.weights[state] * (models.radius[state, 1] + hints.allowed[state])
    for k in range(1, len(degrees)):
        degree, dropped = min(degrees[k], degrees[k - 1]), 0.0
        while degree > 1:
            for state in range(len(hints.weights)):
                dropped += hints.weights[state] * models.sizes[state, k + 1, degree]
            if not dropped < _NEGLIGIBLE * unavoidable:
                break
            degree -= 1
        degrees[k] = degree
    for k in range(1, len(degrees) if steps % _PROBE_EVERY == 0 else 0):
        degrees[k] = min(degrees[k] + 1, degrees[k - 1])
