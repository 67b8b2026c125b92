"""How the Jacobian changes across a set and a step, to first order, summed over all nodes before any bound.

The leading part of a node's d is CURVATURE (l_a g_b + l_b g_a) V y, where l is the part of a factor's
polynomial that is linear in (e, u), and g its gradient. In a saturated rate law these parts nearly cancel
between the nodes. So B d is taken as the sum over v of e_v H_v y, plus u H_u y, plus what remains of the d.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import roundoff
from reach.core.node_models import CURVATURE, Nodes
from reach.kernels import Counts, Matrix, Vector


class Bending(NamedTuple):
    """For y = Y h + z, the terms in e are at most `across` + `across_gain` |z|, and likewise `along` for u.

    Rounding adds `rounding` |y|, where |y| is taken as the sum of the sizes of its terms.
    """

    across: Vector
    along: Vector
    across_gain: Matrix
    along_gain: Matrix
    rounding: Matrix


def bending(
    nodes: Nodes, curved: Counts, variables: int, pushes: Matrix, right: Matrix, zonotope: Matrix
) -> Bending:
    """The `curved` slots are those with a d. `pushes` is B, `right` is V, and `zonotope` is Y."""
    pairs = nodes.reads[curved, 1:].T
    states, mid, first, second = len(right), nodes.models.mid, pairs.ravel(), pairs[::-1].ravel()
    linear = np.concatenate([mid[first, 0, 1 : 1 + variables], mid[first, 1, :1]], axis=1)
    weighted, gradient = np.tile(pushes * nodes.facts[curved, CURVATURE], 2), nodes.gradient[second, :states]
    changes = (linear.T[:, None] * weighted).reshape((variables + 1) * states, -1) @ (gradient @ right)
    fixed = abs(changes @ zonotope).sum(1).reshape(-1, states)
    gains = abs(changes).reshape(-1, states, states)
    sizes = (abs(weighted) * abs(linear).sum(1)) @ (abs(gradient) @ abs(right))
    rounding = 2 * roundoff(len(first) + 2 * states) * sizes
    return Bending(fixed[:-1].sum(0), fixed[-1], gains[:-1].sum(0), gains[-1], rounding)
