"""From the segments of steps to the signs of a location's surfaces, and to those that runs may reach."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.outputs import Outputs
from reach.core.tube import Slices
from reach.hybrid import regions
from reach.hybrid.automaton import Automaton
from reach.hybrid.instant import Facts
from reach.hybrid.regions import EVERYWHERE, Region
from reach.hybrid.surfaces import ABOVE, ANY, BELOW, ON, STRICT, Roots, oriented, reads, turned
from reach.kernels import Stacks

Signs = tuple[int, ...]  # on each value of each chain


class Passage(NamedTuple):
    """Over one step, its start excepted, a run has these `signs` until it reaches one of the surfaces `met`.

    `met` is None if runs may leave the invariant in some other way. Unless `possible`, no run is left in the
    location when the step starts.
    """

    signs: Signs
    met: tuple[int, ...] | None
    possible: bool


@cache
def _reachable(start: int, rate: int) -> int:
    """The signs that a value can take after a start, given the signs of its rate."""
    found = 0
    for sign, towards in (BELOW, ABOVE), (ABOVE, BELOW):
        found |= (ANY if rate & towards else sign) if start & sign else 0
    return found | ((ANY if rate & BELOW and rate & ABOVE else rate) if start & ON else 0)


class GuardChannels:
    """`values` are those of all chains. Surfaces go by their place among them."""

    def __init__(self, automaton: Automaton, invariant: Region, chains: tuple[Roots, ...]) -> None:
        self.invariant, self.values = invariant, [value for chain in chains for value in chain]
        self.has_rate = [i + 1 < len(chain) for chain in chains for i in range(len(chain))]
        self.is_smooth = [not automaton.is_rough(value) for value in self.values]
        firsts = np.cumsum([0, *map(len, chains)]).tolist()
        self.places = {chain[0]: first for chain, first in zip(chains, firsts, strict=False)}
        self.guarded = sorted({self.places[part.surface] for part in regions.sides(invariant)})
        self.outputs = Outputs(automaton.model, self.values)
        self._surfaces = np.repeat(firsts[:-1], [len(chain) for chain in chains]).astype(int)
        self._improvable = np.array(self.outputs.has_centred_parts, bool)
        self._passages: dict[tuple[Signs, Signs], Passage] = {}

    def bounds(self, curves: Stacks, end: float = 1.0, sharply: bool = False) -> Interval:
        """Shaped [value, segment], from curves whose last channels are ours, up to that share of each."""
        count, own = len(curves), len(self.outputs.channels.mid)
        if not self.values:
            return Interval(np.zeros((0, count)))
        curves = np.ascontiguousarray(curves[:, :, curves.shape[2] - own :])
        slices = Slices(curves, np.arange(count), np.zeros(count), np.full(count, end))
        found = self.outputs.bounds(None, slices, centred=False)
        # The mean value form is slow, and matters only near a surface.
        vanishes = ~((found.lo > 0) | (found.hi < 0))
        if (sharply | vanishes & vanishes[self._surfaces])[self._improvable].any():
            return self.outputs.bounds(None, slices)
        return found

    def passage(self, start: Signs, seen: Signs) -> Passage:
        """`seen` has the signs within the enclosure of the step."""
        if (start, seen) not in self._passages:
            self._passages[start, seen] = self._passage(start, seen)
        return self._passages[start, seen]

    def _passage(self, start: Signs, seen: Signs) -> Passage:
        signs = list(seen)
        for i in reversed(range(len(signs))):
            signs[i] &= _reachable(start[i], signs[i + 1]) if self.has_rate[i] else ANY
        if not all(signs):
            return Passage(start, (), False)
        met = [i for i in self.places.values() if start[i] in STRICT and signs[i] != start[i]]
        met = [i for i in met if self.has_rate[i]]

        def inside(kept: list[int]) -> bool:
            known = {surface: start[i] if i in kept else signs[i] for surface, i in self.places.items()}
            return regions.undecided(self.invariant, known.__getitem__) == EVERYWHERE

        if not inside(met):
            return Passage(tuple(signs), None, True)
        for i in list(met):
            met = others if inside(others := [j for j in met if j != i]) else met
        possible = all(signs[i] & (start[i] | ON) for i in met)
        return Passage(tuple(start[i] if i in met else x for i, x in enumerate(signs)), tuple(met), possible)

    def facts(self, signs: Signs) -> Facts:
        found: Facts = {}
        for value, x, is_smooth in zip(self.values, signs, self.is_smooth, strict=True):
            if is_smooth and reads(value):
                surface, negative = oriented(value)
                found[surface] = found.get(surface, ANY) & turned(x, negative)
        return found


watching = lru_cache(maxsize=256)(GuardChannels)
