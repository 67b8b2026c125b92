"""A probable box inside the proved part of a paving."""

import numpy as np

from reach.arithmetic.interval import Array
from reach.core.cells import Cell
from reach.model.system import Range
from stlset.core.paving import Region
from stlset.outcome import Verdict

_SEEDS = 12  # proved boxes from which one is grown
_STRIDES = (1 / 32, 1.0)  # in probability, by which each side moves at a turn


def largest_box(region: Region) -> Cell | None:
    """Sides move outward in turn, each until it meets a box that is not proved."""
    proved = np.array([verdict == Verdict.PROVED for _, verdict in region.boxes], bool)
    if not (proved.any() and region.drawn):
        return None
    cuts = {key: sorted({end for box, _ in region.boxes for end in box[key]}) for key in region.drawn}
    # Coordinates are probabilities, made distinct so that each stands for one cut.
    places = {
        key: {end: float(region.drawn[key].cdf(end)) + 1e-12 * i for i, end in enumerate(ends)}
        for key, ends in cuts.items()
    }
    # [box, side, key], with lower ends negated: every side then moves up.
    sides = np.array(
        [[[places[key][box[key][s]] for key in cuts] for s in (0, 1)] for box, _ in region.boxes]
    )
    sides[:, 0] *= -1
    seeds = sides[proved][np.argsort(-sides[proved].sum(1).prod(1))[:_SEEDS]]
    grown = [_grown(seed, sides[~proved], sides.max(0), stride) for seed in seeds for stride in _STRIDES]
    lower, upper = max(grown, key=lambda box: box.sum(0).prod())
    ends = {key: {place: end for end, place in places[key].items()} for key in cuts}
    return {key: Range(ends[key][-lo], ends[key][hi]) for key, lo, hi in zip(cuts, lower, upper, strict=True)}


def _grown(seed: Array, obstacles: Array, whole: Array, stride: float) -> Array:
    box, facing = seed.copy(), -obstacles[:, ::-1]  # where each side of the box would touch each obstacle
    moving = list(np.ndindex(box.shape))
    while moving:
        for side in list(moving):
            passed = (box > facing).reshape(len(facing), box.size)
            ahead = (passed.sum(1) == box.size - 1) & ~passed[:, np.ravel_multi_index(side, box.shape)]
            limit = facing[ahead][(slice(None), *side)].min(initial=whole[side])
            box[side] = min(box[side] + stride, limit)
            if box[side] == limit:
                moving.remove(side)
    return box
