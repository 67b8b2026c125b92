"""A model as sparse matrices, if it is x' = A x + B u + b with linear starts and jumps by known amounts."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reach.arithmetic.interval import Array, Interval, enclosed
from reach.arithmetic.rounding import UNDERFLOW, padded, roundoff
from reach.expression import ONE, ZERO, Expr, names
from reach.model.linear import CONSTANT, linearise
from reach.model.prepared import Model
from reach.model.tape import LINEAR, NOISE, VARIABLE, Program, Tape


class MatrixBall(NamedTuple):
    """Each entry lies within `error` of `mid`. Both are sparse."""

    mid: Any
    error: Any

    def scaled(self, rows: Array, columns: Array) -> MatrixBall:
        """With its rows and columns multiplied by these normal floats, which may be off by two roundings."""
        mid, error = self.mid.tocoo(copy=True), self.error.tocoo(copy=True)
        for part in mid, error:
            part.data *= rows[part.row] * columns[part.col]
        error.data = error.data * (1 + roundoff(6)) + UNDERFLOW
        rounding = abs(mid)
        rounding.data = rounding.data * roundoff(6) + UNDERFLOW
        return MatrixBall(mid.tocsr(), (error + rounding).tocsr())

    def columns(self, which: Any) -> MatrixBall:
        return MatrixBall(self.mid[:, which], self.error[:, which])


def largest_sum(matrix: Any) -> float:
    """At least every row's and column's sum of absolute values, and so at least the spectral norm."""
    sizes = abs(matrix)
    return float(padded(np.max([sizes.sum(0).max(), sizes.sum(1).max()]), matrix.shape[0]))


class Affine(NamedTuple):
    """x' = `matrix` x + `inputs` u, where u lies in `signals`, and its last entry is 1.

    `start` maps the ranges and plain starts, then a 1, to the state. `impulses` has the time, the state and
    the size of each jump.
    """

    matrix: MatrixBall
    inputs: MatrixBall
    signals: Interval
    disturbances: list[str]
    start: MatrixBall
    impulses: list[tuple[Fraction, int, Expr]]


def affine(model: Model, end: Fraction) -> Affine | None:
    """The model up to `end`, if it has that form."""
    return model.remembered(("affine", end), lambda: _affine(model, end))


def _affine(model: Model, end: Fraction) -> Affine | None:
    if model.ensemble.equations.is_hybrid or not _is_affine(model.flow):
        return None
    start = model.map({key: value for key, value in model.start.items() if names(value)})
    impulses = _impulses(model, end)
    if impulses is None or start.kinds or not _is_affine(start):
        return None
    tape, size = model.flow.tape, len(model.states)
    noise, rates = np.flatnonzero(tape.kind == NOISE), _outputs(tape)
    signals = Interval(*np.vstack([tape.constant[noise], [1.0, 1.0]]).T)
    sources: Any = model.flow.sources
    return Affine(
        rates.columns(slice(size)),
        rates.columns([*noise, -1]),
        signals,
        [sources[slot].value for slot in noise],
        _outputs(start.tape).columns([*range(size), -1]),
        impulses,
    )


def _is_affine(program: Program) -> bool:
    tape = program.tape
    flat = (tape.kind[tape.term_slot] != LINEAR).all()
    return bool(flat and np.isin(tape.kind, (VARIABLE, LINEAR, NOISE)).all())


def _outputs(tape: Tape) -> MatrixBall:
    """The outputs as combinations of the slots that are not LINEAR, and last of the constant 1."""
    slots = len(tape.kind)
    forms, plain = np.flatnonzero(tape.kind == LINEAR), np.flatnonzero(tape.kind != LINEAR)
    terms = np.concatenate([plain[:0], *(np.arange(tape.first[i], tape.second[i], dtype=int) for i in forms)])
    rows = np.concatenate([np.repeat(forms, tape.second[forms] - tape.first[forms]), forms, plain])
    columns = np.concatenate([tape.term_slot[terms], np.full(len(forms), slots), plain])
    offset, radius = Interval(*tape.constant[forms].T).ball()
    mid = np.concatenate([tape.coefficient[terms], offset, np.ones(len(plain))])
    error = np.concatenate([tape.error[terms], radius, np.zeros(len(plain))])
    return MatrixBall(
        *(sparse.csr_array((x, (rows, columns)), (slots, slots + 1))[tape.outputs] for x in (mid, error))
    )


def _impulses(model: Model, end: Fraction) -> list[tuple[Fraction, int, Expr]] | None:
    """A jump may add a constant to any state, or give a constant to one whose value is known."""
    levels = {k: v for k, v in model.start.items() if model.dynamics[k] is ZERO and not names(v)}
    forms = [
        dict(zip(event, linearise(event.values(), str, lambda node, *_: {node: ONE}), strict=True))
        for event in model.events
    ]
    found = []
    for time, event in model.ensemble.equations.schedule(model.ensemble.start, end):
        for key, form in forms[event].items():
            size = form.get(CONSTANT, ZERO)
            if form.keys() == {CONSTANT} and key in levels:
                size -= levels[key]
            elif form.keys() - {CONSTANT} != {key} or form[key] is not ONE:
                return None
            if key in levels:
                levels[key] += size
            found.append((time, model.position[key], size))
    return found


def plain_starts(model: Model) -> Interval:
    """What `Affine.start` is applied to, with 0 in place of the ranges."""
    starts = (model.start.get(key, ZERO) for key in model.states)
    return enclosed([*(ZERO if names(value) else value for value in starts), ONE])
