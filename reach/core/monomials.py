"""Dense polynomials on [-1, 1]^n: their layout, and bounds on their values."""

import itertools
from functools import cache, cached_property

import numpy as np

from reach.core.interval import Array, Interval, down, quietly
from reach.core.tape import roundoff


class Basis:
    """Monomials by degree: the constant, then each variable, and so on. Get one from `basis`."""

    def __init__(self, variables: int, degree: int) -> None:
        self.variables, self.degree = variables, degree
        self.monomials = [
            m for d in range(degree + 1) for m in itertools.combinations_with_replacement(range(variables), d)
        ]
        self.size = len(self.monomials)
        self.exponents = np.zeros((self.size, variables))
        for i, monomial in enumerate(self.monomials):
            np.add.at(self.exponents[i], list(monomial), 1)
        self.degrees = self.exponents.sum(1).astype(int)
        self.even = (self.exponents % 2 == 0).all(1) & (self.degrees > 0)

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """For each monomial, the pairs whose product it is, padded with the index `size`."""
        index = {monomial: i for i, monomial in enumerate(self.monomials)}
        pairs = []
        for whole in self.monomials:
            splits = {}
            for mask in itertools.product((False, True), repeat=len(whole)):
                left = tuple(itertools.compress(whole, mask))
                splits[index[left]] = index[tuple(v for v, m in zip(whole, mask, strict=True) if not m)]
            pairs.append(list(splits.items()))
        most = max(map(len, pairs))
        table = np.array([p + [(self.size, self.size)] * (most - len(p)) for p in pairs], dtype=np.int32)
        return table[..., 0], table[..., 1]

    def ball(self, coefficients: Array) -> tuple[Array, Array]:
        """A quick middle and radius of polynomials along axis -2, from 0 <= even monomials <= 1."""
        centre = np.where(self.degrees == 0, 1.0, 0.5 * self.even)[:, None]
        spread = (1 - centre) + 2 * roundoff(self.size)
        return (coefficients * centre).sum(-2), (abs(coefficients) * spread).sum(-2)

    @quietly
    def bounds(self, coefficients: Array) -> Interval:
        """Bounds on polynomials along the last axis, exact where the linear terms dominate.

        Let v be the corner that minimises the linear part, c' each coefficient times its monomial at v, and
        e = v (1 - u) with 0 <= u <= 2. A term with c' <= 0 is least at v. One with c' > 0 can fall by at most
        c' sum(exponents * u), which the linear terms pay for as far as they can, and by at most 2 c' (c' if
        it is even) in any case.
        """
        size = abs(coefficients).sum(-1)
        slack = size * roundoff(2 * self.size + self.variables) * (2 + self.degree)
        constant, linear = coefficients[..., 0], coefficients[..., 1 : 1 + self.variables]
        rest = slice(1 + self.variables, None)
        exponents, slope = self.exponents[rest], abs(linear)
        if not len(exponents):
            return Interval.around(constant, slope.sum(-1) + slack)
        flips = ((linear > 0).astype(np.float32) @ exponents.T.astype(np.float32)).astype(np.int8) & 1
        at_corner = coefficients[..., rest] * (1 - 2 * flips)
        ends = []
        for side, terms in (1, at_corner), (-1, at_corner * -((-1.0) ** self.degrees[rest])):
            falling = np.maximum(terms, 0)
            load = (falling @ exponents) * (1 + roundoff(self.size))
            unpaid = np.where(load > slope, 1 - slope / load + 2.0**-50, 0.0)
            share = np.minimum(unpaid @ (exponents > 0).T.astype(float), 1)
            loss = (falling * share) @ (2.0 - self.even[rest])
            ends.append(down(side * constant - slope.sum(-1) + terms.sum(-1) - loss - slack))
        return Interval(ends[0], -ends[1])


@cache
def basis(variables: int, degree: int) -> Basis:
    return Basis(variables, degree)
