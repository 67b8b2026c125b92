"""Bounds on any expressions of the states, from the few linear channels that a tube keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Array, Interval, enclose, enclose_node, enclosed
from reach.arithmetic.rounding import TINY, quietly, roundoff
from reach.core.branched import Parts
from reach.core.sets import Channels
from reach.core.tube import Slices, Tube
from reach.core.valleys import Valleys
from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr, apply, derivative, evaluate, name, names, substitute, walk
from reach.model.existence import falling_limits, runs_exist
from reach.model.linear import CONSTANT, Form, linearise
from reach.model.prepared import Model

_ROUGH = ("min", "max", "abs", "floor", "sign", "where")
_MOST_DIVIDED = 3  # channels
_MOST_PIECES = 200_000  # over all slices


class Outputs:
    """Each largest linear part of the expressions becomes a channel, which the engine bounds as a whole.

    With `hold_from`, at() sees that instant in place of any later one. The rows in `plain` get plain
    intervals only, which are cheaper.
    """

    def __init__(
        self,
        model: Model,
        expressions: Sequence[Expr],
        hold_from: Fraction | None = None,
        plain: Container[int] = (),
    ) -> None:
        self.model, self._hold_from = model, hold_from
        self._channels: dict[tuple, Expr] = {}
        self._pinned: dict[Expr, tuple[Expr, Fraction]] = {}
        self._states = set(model.states)
        forms = linearise(model.smoothed(expressions), self._variable, self._nonlinear)
        self.roots = [self._expression(form) for form in forms]

        weights = [dict(channel) for channel in self._channels]
        self.combinations = list(self._channels)
        self.channels = Channels(*np.zeros((2, len(weights), len(model.states))))
        at = (
            [i for i, form in enumerate(weights) for _ in form],
            [model.position[k] for f in weights for k in f],
        )
        mid, radius = enclosed(value for form in weights for value in form.values()).ball()
        self.channels.mid[at], self.channels.error[at] = (
            mid,
            radius + abs(mid) * roundoff(2 * len(model.states)),
        )
        self.conserved = np.array([model.conserves(form) for form in weights], dtype=bool)
        limits = {name(key): value for key, value in model.limits.items()}
        self._limits = Interval.stack(enclose((_sum(form, name) for form in weights), limits))
        self._disturbances = {name(key): model.limits[key] for key in model.signals}
        self._gradients = {
            node: {key: derivative([node], {key: ONE})[0] for key in names(node)}
            for node in self._dependent([root for row, root in enumerate(self.roots) if row not in plain])
        }
        self._valleys = {root: Valleys(root) for root in self.roots if Valleys.suit(root)}

    @property
    def has_centred_parts(self) -> list[bool]:
        return [any(node in self._gradients for node in walk([root])) for root in self.roots]

    def bounds(self, tube: Tube | None, slices: Slices, pieces: int = 1, centred: bool = True) -> Interval:
        """Shaped [expression, slice]. With `pieces`, each channel's range is also divided that many times.

        Without the tube, at() is undefined. Unless `centred`, plain intervals are used throughout.
        """
        return slices.united(self._on_parts(tube, slices, pieces, centred))

    def _on_parts(self, tube: Tube | None, slices: Slices, pieces: int = 1, centred: bool = True) -> Interval:
        count = len(slices.segment)
        values, affine = self._readings(tube, slices, centred and bool(self._gradients))

        def visit(node: Expr, *operands: Interval) -> Interval:
            plain = enclose_node(node, *operands)
            is_centred = centred and node in self._gradients
            return plain.meet(self._centred(node, values, affine)) if is_centred else plain

        found = evaluate(self.roots, visit, values)
        for row, root in enumerate(self.roots if centred else ()):
            if root in self._valleys:
                found[row] = found[row].meet(self._valleys[root].bounds(values))
        if pieces > 1:
            found = [
                x.meet(_divided(root, values, pieces, self._gradients))
                for root, x in zip(self.roots, found, strict=True)
            ]
        return Interval.stack(Interval(*np.broadcast_arrays(x.lo, x.hi, np.zeros(count))[:2]) for x in found)

    def standing(self, end: Fraction) -> Interval:
        """Bounds from the model's limits alone, for all times up to `end`. NaN unless they give the sign."""
        read = dict.fromkeys(key for channel in self._channels for key, _ in channel)
        limits = {name(k): v for k, v in (self.model.limits | falling_limits(self.model, read)).items()}
        bounds = enclose((_sum(dict(channel), name) for channel in self._channels), limits)
        values = dict(zip(self._channels.values(), bounds, strict=True)) | self._disturbances
        values |= {key: values[source] for key, (source, _) in self._pinned.items()}
        found = Interval.stack(enclose(self.roots, values))
        signed = (found.lo >= 0) | (found.hi <= 0)
        return found.where(
            signed & (signed.any() and runs_exist(self.model, end, self.model.limits)), UNDEFINED
        )

    def gradient(self, index: int, tube: Tube, slices: Slices) -> tuple[Array, float]:
        """Guesses, on one slice, of an expression's slopes across the cell and its distance from linear."""
        if len(slices.segment) != 1:
            lowest = np.argsort(self._on_parts(tube, slices).lo[index])[:1]
            if not len(lowest):
                return np.zeros(tube.influence.shape[1]), math.inf
            # Parts stay parts, since their segments are not the tube's.
            slices = replace(slices, **{k: getattr(slices, k)[lowest] for k in ("segment", "begin", "end")})
        values, affine = self._readings(tube, slices, True)
        centres, root = {key: Interval(x.ball()[0]) for key, x in values.items()}, self.roots[index]
        slopes, curvature = np.zeros(len(tube.variables)), 0.0
        for key in (key for key in names(root) if name(key) in affine):
            weight = np.nan_to_num(np.mean(enclose(derivative([root], {key: ONE}), centres)[0].ball()[0]))
            _, radius, changes = affine[name(key)]
            slopes, curvature = slopes + weight * changes[0].mean(0), curvature + abs(weight) * radius.mean()
        by_range = np.zeros(tube.influence.shape[1])
        by_range[tube.variables] = np.nan_to_num(slopes)
        return by_range, float(curvature)

    def _readings(
        self, tube: Tube | None, slices: Slices, correlated: bool
    ) -> tuple[dict[Expr, Interval], dict]:
        """The bounds of everything that the expressions name and, if asked, the channels' affine forms."""
        values = self._values(tube, slices) | self._disturbances
        affine = self._affine(slices) if correlated else {}
        for key, (source, time) in self._pinned.items():
            values[key] = self._disturbances.get(source, UNDEFINED)
            if source not in self._disturbances and tube and (instant := _instant(tube, time)):
                values[key] = instant.united(self._values(tube, instant)[source])
                if len(instant.segment) == 1:
                    affine[key] = _anywhere_along(*self._affine(instant)[source])
        return values, affine

    def _values(self, tube: Tube | None, slices: Slices) -> dict[Expr, Interval]:
        box = slices.bounds().meet(self._limits)
        values = {key: box[:, i] for i, key in enumerate(self._channels.values())}
        if tube is None or isinstance(slices, Parts):
            return values
        # An input's levels are exact, which decides premises such as `inducer > 0`.
        for key, steps in self.model.ensemble.system.inputs.items():
            channel = self._channels.get(((key, ONE),))
            if channel is not None and not names(*steps.values):
                switches = np.array([math.ceil(time * tube.unit) for time in steps.times], dtype=object)
                first = np.searchsorted(switches, tube.ticks[slices.segment], side="right") - 1
                steady = np.searchsorted(switches, tube.ticks[slices.segment + 1]) - 1 <= first
                values[channel] = enclosed(steps.values)[first].where(steady, values[channel])
        return values

    def _affine(self, slices: Slices) -> dict[Expr, tuple]:
        parts = slices.affine()
        return {key: tuple(x[:, :, i] for x in parts) for i, key in enumerate(self._channels.values())}

    @quietly
    def _centred(self, node: Expr, values: dict[Expr, Interval], affine: dict[Expr, tuple]) -> Interval:
        """The mean value form g(m) + w (y - m) + (grad g - w)(y - m), which keeps correlations in w."""
        keys = [name(key) for key in self._gradients[node]]
        middles = {
            key: Interval(np.clip(values[key].ball()[0], values[key].lo, values[key].hi)) for key in keys
        }
        (result,) = enclose([node], middles)
        centre = radius = size = slopes = np.zeros((1, 1))
        slopes = slopes[..., None]
        for key, slope in zip(keys, enclose(self._gradients[node].values(), values), strict=True):
            offset, middle = values[key] - middles[key], np.reshape(middles[key].lo, (-1, 1))
            if key not in affine:
                result += slope * offset
                continue
            weight = slope.ball()[0]
            result += (slope - weight) * offset
            weight, (own_centre, own_radius, own_slopes) = np.reshape(weight, (-1, 1)), affine[key]
            centre, radius = centre + weight * (own_centre - middle), radius + abs(weight) * own_radius
            slopes = slopes + weight[..., None] * own_slopes
            size = size + abs(weight) * (abs(own_centre - middle) + own_radius + abs(own_slopes).sum(-1))
        radius = radius + abs(slopes).sum(-1) + size * roundoff(2 * len(keys) + slopes.shape[-1]) + TINY
        linear = Interval.around(centre, radius)
        return result + Interval(linear.lo.min(1), linear.hi.max(1))

    def _dependent(self, roots: list[Expr]) -> list[Expr]:
        """The largest smooth parts that read channels more than once, where plain intervals lose."""

        def reads(node: Expr, *counts: float) -> float:
            total = sum(counts) + (node.op == "name")
            rough = total == math.inf or (total > 0 and node.op in _ROUGH)
            return math.inf if rough else min(total, 2)

        nodes = walk(roots)
        count = dict(zip(nodes, evaluate(nodes, reads), strict=True))
        below = [a for node in nodes if count[node] == math.inf for a in node.args]
        return [node for node in dict.fromkeys([*roots, *below]) if count[node] == 2]

    def _variable(self, key: str) -> str | Expr:
        return key if key in self._states else name(key)

    def _nonlinear(self, node: Expr, *forms: Form) -> Form:
        operands = [self._expression(form) for form in forms]
        if node.op != "at":
            return {apply(node.op, *operands): ONE}
        if not operands[1].is_number or operands[1].value < 0:
            raise InputError(f"The time in {node} must be an exact number, at least 0.")
        time = operands[1].value if self._hold_from is None else min(operands[1].value, self._hold_from)
        pins = {key: name(f"{key}@{time}") for key in names(operands[0]) if name(key) not in self._pinned}
        self._pinned |= {pin: (name(key), time) for key, pin in pins.items()}
        return {substitute(operands[:1], pins)[0]: ONE}

    def _expression(self, form: Form) -> Expr:
        states = sorted(key for key, value in form.items() if isinstance(key, str) and value is not ZERO)
        rest = {key: value for key, value in form.items() if not isinstance(key, str)}
        if states:
            lead = form[states[0]] if form[states[0]].is_number else ONE
            channel = tuple((key, form[key] if lead is ONE else form[key] / lead) for key in states)
            rest[self._channels.setdefault(channel, name(f"#{len(self._channels)}"))] = lead
        return _sum(rest, lambda term: term)


def _sum(form: Form, variable: Callable[[Any], Expr]) -> Expr:
    def term(key: Any, factor: Expr) -> Expr:
        if key == CONSTANT:
            return factor
        # A product would be padded, and a margin of exactly 0 lost.
        return (
            variable(key) if factor is ONE else -variable(key) if factor is -ONE else factor * variable(key)
        )

    terms = [term(*entry) for entry in form.items()]
    return reduce(Expr.__add__, terms) if terms else ZERO


def _instant(tube: Tube, time: Fraction) -> Slices | None:
    if time > tube.reached or (time == tube.reached and tube.failure):
        return None
    ticks = np.array([time.numerator * tube.unit], dtype=object)
    return tube.cut(ticks, ticks, tube.unit * time.denominator)


@quietly
def _anywhere_along(centre: Array, radius: Array, slopes: Array) -> tuple[Array, Array, Array]:
    """One affine form around a curve of them.

    Where runs switch, an instant is a stretch of a segment. A run's place on it says nothing of its place on
    another slice, so the two curves may not be added point by point.
    """
    middle, tilt = centre.mean(1, keepdims=True), slopes.mean(1, keepdims=True)
    away = abs(centre - middle) + abs(slopes - tilt).sum(-1) + radius
    return middle, away.max(1, keepdims=True) * (1 + roundoff(slopes.shape[-1] + 4)), tilt


@quietly
def _divided(root: Expr, values: dict[Expr, Interval], pieces: int, dependent: Container[Expr]) -> Interval:
    """The hull of the bounds on a grid over the channels, where a channel is read more than once."""
    if not any(node.op in ("min", "max") or node in dependent for node in walk([root])):
        return UNDEFINED
    divided = [name(key) for key in names(root)][:_MOST_DIVIDED]
    pieces = min(pieces, _MOST_PIECES // max((np.size(values[key].lo) for key in divided), default=1))
    each = max(2, round(pieces ** (1 / max(1, len(divided)))))
    cells: Array = np.indices((each,) * len(divided)).reshape(len(divided), -1, 1) if divided else []
    known = dict(values)
    for key, index in zip(divided, cells, strict=True):
        whole = values[key]
        cuts = [
            np.where(i == each, whole.hi, whole.lo + (whole.hi - whole.lo) * (i / each))
            for i in (index, index + 1)
        ]
        known[key] = Interval(np.minimum(*cuts), np.maximum(*cuts))
    (found,) = enclose([root], known)
    return Interval(np.min(np.atleast_2d(found.lo), 0), np.max(np.atleast_2d(found.hi), 0))
