"""Choose methods, degrees, steps and splits until a flowpipe's final widths are close to the true ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.core.cells import Node
from reach.core.tube import CENTRE, HI, LO
from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import Real, exact
from reach.expression.conditions import all_conditions
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.model.ensemble import Ensemble
from reach.model.system import System
from reach.pipe import Enclosed, Flowpipe, all_outputs
from reach.pool import spread
from reach.search import strategy
from reach.search.pieces import Piece, Subject
from reach.search.refinement import Refinement
from reach.sets.zonotope import Zonotope

BUDGET = 30.0  # work, in units of roughly a second of one core
_TIGHTENING = 1.0  # more work once the horizon is reached
_NEGLIGIBLE = 1e-6  # a width this far below a quantity's size is not worth work
_PATIENCE = 4  # the factor in work within which the widths of a disturbed system must shrink
_HOPELESS_DEPTH = 8  # halvings, and two more for each range, after which a failing cell is given up


def flowpipe(
    system: System,
    initial: Mapping[str, Any] | Zonotope,
    horizon: Real,
    *,
    constants: Mapping[str, Any] | None = None,
    assume: Sequence[str] | str = (),
    gap: float = 0.1,
    time_limit: float | None = None,
) -> Flowpipe:
    """Enclose every run of a system.

    Args:
        system: The equations.
        initial: Each state's start: a number, a range (low, high) or an expression. Or a `Zonotope`.
        horizon: How long runs last.
        constants: A number, range or expression for each name that the system leaves free.
        assume: Conditions on the starts and constants. Only the runs that meet them count.
        gap: The aim for the final widths: at most this share above the sampled ones.
        time_limit: Seconds, after which the best answer so far is returned.

    Returns:
        The enclosure, as far as it could be computed.

    Examples:
        >>> pipe = reach.flowpipe(reach.System({"x": "-k*x"}), {"x": (1, 2)}, 1, constants={"k": 1})
        >>> [round(end, 3) for end in pipe.bounds("x", 1)]
        [0.368, 0.736]
    """
    if not isinstance(system, System):
        raise InputError('The first argument is a reach.System, such as reach.System({"x": "-x"}).')
    if isinstance(initial, Zonotope):
        initial, coordinates = initial.starts(system.states)
        constants = {**(constants or {}), **coordinates}
    ensemble = Ensemble(system, initial, constants, assume=all_conditions(assume))
    return enclose(ensemble, horizon, gap=gap, deadline=Deadline(time_limit))


def enclose(
    ensemble: Ensemble,
    horizon: Real,
    *,
    gap: float = 0.1,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Flowpipe:
    """Enclose every run up to the horizon, aiming for final widths within `gap` of the true ones."""
    if not exact(horizon) > 0:
        raise InputError("The horizon must be above 0.")
    return _Encloser(ensemble, exact(horizon), gap, deadline or Deadline(), progress).run()


class _Final(NamedTuple):
    """Lower ends and negated upper ends at the horizon: proved ones, and an estimate of the true ones."""

    outer: Array
    inner: Array


class _Encloser(Refinement[Enclosed]):
    """A cell's score is 1, less how far its final bounds pass the true ones, in units of the allowed gap.

    The true ones are estimated from inside, by taking each tube's errors off its bounds.
    """

    def __init__(
        self, ensemble: Ensemble, horizon: Fraction, gap: float, deadline: Deadline, progress: Callable | None
    ) -> None:
        super().__init__(BUDGET, deadline)
        self.gap, self.progress, self.ceiling = gap, progress, 1.0
        self.subject = Subject(all_outputs(ensemble), horizon, Node(ensemble.ranges))
        self.model, channels = self.subject.outputs.model, len(self.subject.outputs.conserved)
        self.known: dict[Node, _Final] = {}
        self.inner, self.least_width, self.size = (
            np.full((2, channels), np.inf),
            np.zeros(channels),
            np.zeros(channels),
        )
        self.checked_at, self.checked_widths = 0.0, np.full(channels, np.inf)

    def run(self) -> Flowpipe:
        root = Piece(self.subject, self.subject.root)
        self.begin([root])
        self.refine([root])
        return Flowpipe(self.subject.outputs, self.subject.end, self.subject.root)

    @property
    def target(self) -> float:
        return 0.0

    @quietly
    def run_trials(self, jobs: Sequence[tuple[Piece, Settings]]) -> list[Enclosed]:
        outputs, end = self.subject.outputs, self.subject.end
        tubes = spread(
            integrate, [(outputs, piece.node.cell, each, end, self.deadline) for piece, each in jobs]
        )
        trials = [Enclosed(settings, tube) for (_, settings), tube in zip(jobs, tubes, strict=True)]
        for (piece, settings), trial in zip(jobs, trials, strict=True):
            if trial.failure:
                continue
            final, known = self._final(trial), self._known(piece.node)
            # The middle of a box says little, so it counts only until a set gets through.
            is_set = settings.method != "box"
            inner = final + trial.tube.error if is_set or known is None else known.inner
            self.known[piece.node] = _Final(final if known is None else np.fmax(final, known.outer), inner)
            self.inner = inner if piece.node is self.subject.root else np.fmin(self.inner, inner)
            self.size = np.fmax(self.size, abs(trial.tube.curves[:, 0, :, CENTRE]).max(0) - trial.tube.error)
            if self.model.disturbed:
                widths = -final.sum(0)
                self.least_width = np.where(self.least_width > 0, np.fmin(widths, self.least_width), widths)
        return trials

    def _final(self, trial: Enclosed) -> Array:
        return np.array([trial.tube.curves[-1, 0, :, LO], -trial.tube.curves[-1, 0, :, HI]])

    def _known(self, node: Node) -> _Final | None:
        return next((self.known[each] for each in node.lineage() if each in self.known), None)

    @quietly
    def _score(self, final: Array) -> float:
        if not np.isfinite(final).all():
            return -math.inf
        # What a disturbance adds counts as error, so there the inner estimate is no measure of the width.
        width = np.maximum(-self.inner.sum(0), self.least_width)
        allowed = np.nan_to_num(self.gap / 2 * width, posinf=np.inf) + _NEGLIGIBLE * self.size + 1e-120
        return 1 - float(((self.inner - final) / allowed)[:, ~self.subject.outputs.conserved].max(initial=0))

    def rescore(self, piece: Piece) -> None:
        known = self._known(piece.node)
        piece.score = self._score(known.outer) if known else -math.inf

    def merit(self, piece: Piece, trial: Enclosed) -> float:
        return -math.inf if trial.failure else self._score(self._final(trial))

    def wants_box(self, piece: Piece) -> bool:
        return piece.score == -math.inf or (piece.score <= 0 and strategy.is_rough(self.model))

    def may_split(self, piece: Piece) -> bool:
        return not (strategy.is_linear(self.model) and self.model.flow.kinds <= {"noise"})

    def refining_paid(self, before: float, after: float) -> bool:
        return after > min(before + 1, 0)

    def is_finished(self) -> bool:
        pieces = self.pieces
        finals = [known for piece in pieces if (known := self._known(piece.node))]
        if finals:
            self.inner = np.fmin.reduce([known.inner for known in finals])
            self.reorder()
        failed = [piece for piece in pieces if piece.score == -math.inf]
        if self.progress:
            ends = (max((t.reached for t in piece.node.inherited()), default=0) for piece in failed)
            cells = f"{len(pieces)} cell{'s' * (len(pieces) > 1)}"
            self.progress(
                f"Enclosing: reached t = {float(min(ends, default=self.subject.end)):.4g} in {cells}"
            )
        if not failed or any(map(self._is_hopeless, failed)):
            self.limit = min(self.limit, self.work + _TIGHTENING)
        stalled = not failed and self.model.disturbed and self._has_stalled(finals)
        return stalled or self.next_score > 0 or self.work >= self.limit or self.deadline.passed

    def _is_hopeless(self, piece: Piece) -> bool:
        """A cell that still fails when it is tiny holds a run that blows up, or needs too many steps."""
        trial = self.best(piece, box=False)
        too_deep = piece.depth > _HOPELESS_DEPTH + 2 * len(piece.node.cell)
        return too_deep or piece in self.exhausted or bool(trial and strategy.ran_out(trial.failure))

    def _has_stalled(self, finals: list[_Final]) -> bool:
        if self.work < _PATIENCE * self.checked_at:
            return False
        widths = -np.min([known.outer for known in finals], axis=0).sum(0)
        before, self.checked_widths, self.checked_at = self.checked_widths, widths, self.work
        return bool((before <= (1 + self.gap / 2) * widths).all())
