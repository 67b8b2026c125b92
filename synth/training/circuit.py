"""A formula on fixed sample times, as one expression of minima and maxima.

It has the value of `stlset.traces.sampled.robustness`. As a tape it compiles in a tenth of the time, whatever
the formula, and a search compiles anew for every problem.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from reach.expression import Expr, evaluate, name, number
from stlset.logic.formula import Formula, Predicate
from stlset.logic.semantics import Span, future, signal
from stlset.traces.sampled import Grid, Places

Lazy = Callable[[int, int], list[Expr]]  # the values at samples first..stop-1
_EMPTY = 10**30  # the robustness over an empty window, within float32


def circuit(
    formulas: Sequence[Formula], times: np.ndarray, signals: Sequence[str], horizon: float
) -> tuple[list[Expr], list[Expr]]:
    """The robustness of each formula at the first time, and the inputs: each signal, sample after sample."""
    inputs = [name(str(i)) for i in range(len(times) * len(signals))]
    kind = _Circuit(Grid(times, horizon), {key: inputs[i :: len(signals)] for i, key in enumerate(signals)})
    seen: dict[Formula, Lazy] = {}
    return [signal(formula, kind, seen)(0, 1)[0] for formula in formulas], inputs


class _Circuit:
    def __init__(self, grid: Grid, samples: dict[str, list[Expr]]) -> None:
        self.grid, self.samples = grid, samples

    def leaf(self, formula: Formula) -> Lazy | None:
        """A predicate compares 0 with signals alone."""
        if not isinstance(formula, Predicate):
            return None
        series = evaluate([formula.large], self._series)[0]
        return lambda first, stop: series[first:stop]

    def negate(self, signal: Lazy) -> Lazy:
        return cache(lambda first, stop: list(map(_negated, signal(first, stop))))

    def minimum(self, first: Lazy, second: Lazy) -> Lazy:
        return cache(lambda *instants: list(map(_least, first(*instants), second(*instants))))

    def always(self, signal: Lazy, span: Span) -> Lazy:
        return cache(partial(self._slide, [signal], span, lambda value: value, _least))

    def until(self, hold: Lazy, goal: Lazy, span: Span) -> Lazy:
        # A stretch of time is summed up by how well `hold` lasts through it, and by the until within it.
        def join(early: Any, late: Any) -> Any:
            return _least(early[0], late[0]), Expr("max", (early[1], _least(early[0], late[1])))

        @cache
        def inside(first: int, stop: int) -> list[Expr]:
            totals = self._slide([hold, goal], span, lambda h, g: (h, _least(h, g)), join, first, stop)
            return list(map(operator.itemgetter(1), totals))

        return self.minimum(self.always(hold, (0 * span[0], span[0])), inside) if span and span[0] else inside

    def past(self, operands: list[Lazy], span: Span) -> Lazy:
        @cache
        def values(first: int, stop: int) -> list[Expr]:
            grid, earliest, empty = self.grid.mirrored(first, stop, span)
            mirrored: list[Lazy] = [partial(_part, operand(earliest, stop)[::-1]) for operand in operands]
            found = future(_Circuit(grid, {}), mirrored, span)(0, stop - first)[::-1]
            fill = number(_EMPTY if len(operands) == 1 else -_EMPTY)
            return [fill if is_empty else value for value, is_empty in zip(found, empty, strict=True)]

        return values

    def _series(self, node: Expr, *args: list[Expr]) -> list[Expr]:
        if node.op == "name":
            return self.samples[node.value]
        if node.op == "at":
            place = self.grid.locate(np.array([float(node.args[1].value)]))
            return [_between(args[0], place, 0, 0)] * len(self.grid.times)
        return [Expr(node.op, each) for each in zip(*args, strict=True)] or [node] * len(self.grid.times)

    def _slide(
        self, operands: list[Lazy], span: Span, item: Callable[..., Any], join: Any, first: int, stop: int
    ) -> list[Any]:
        """Join the items of each window in order, in linear time: a queue made of two stacks."""
        opens, closes = self.grid.windows(first, stop, span)
        offset = int(opens.index[0])
        series = [operand(offset, int(closes.above[-1]) + 1) for operand in operands]
        items = list(map(item, *series))
        totals = []
        early: list[Any] = []  # the totals of the last 1, 2, ... items before `cut`
        late, cut, reached = None, 0, 0  # the total of the items from `cut` up to `reached`
        starts, ends = (opens.above - offset).tolist(), (closes.index + 1 - offset).tolist()
        for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if start >= cut:
                early = list(accumulate(reversed(items[start:end]), lambda total, one: join(one, total)))
                late, cut, reached = None, end, end
            for one in items[reached:end]:
                late = one if late is None else join(late, one)
            reached = max(reached, end)
            ragged = [
                item(*(_between(values, edge, i, offset) for values in series)) if edge.share[i] else None
                for edge in (opens, closes)
            ]
            parts = [ragged[0], early[cut - start - 1] if start < cut else None, late, ragged[1]]
            totals.append(list(accumulate((part for part in parts if part is not None), join))[-1])
        return totals


def _part(values: list[Expr], first: int, stop: int) -> list[Expr]:
    return values[first:stop]


def _between(values: list[Expr], places: Places, i: int, offset: int) -> Expr:
    below, share = int(places.index[i]) - offset, float(places.share[i])
    if not share:
        return values[below]
    return Expr("add", (values[below], Expr("mul", (number(share), values[below + 1] - values[below]))))


def _negated(value: Expr) -> Expr:
    return value.args[0] if value.op == "neg" else Expr("neg", (value,))


def _least(first: Expr, second: Expr) -> Expr:
    return first if first is second else Expr("min", (first, second))
