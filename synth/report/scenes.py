"""The tubes and sampled runs that figures show, computed once for each scenario."""

from __future__ import annotations

import itertools
import random
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from reach.deadline import Deadline
from reach.expression import Expr, name, names, walk
from reach.model.ensemble import Ensemble, Run
from reach.model.system import Range, Steps, System
from reach.simulation.accurate import SimulationError, simulate
from synth.answers.enclosure import Enclosure
from synth.answers.result import Result
from synth.problem.tolerance import tolerance_box
from synth.report.limits import Limit, limits

RUNS = 12
POINTS = 601
SLICES = 300
SECONDS = 15  # for a scene's tube, and again for its runs: a picture must not cost more than the proof
_GAP = 1.0  # tighter final widths take longer, and hardly show
_SWITCHES = 12


class Scene:
    """Some quantities of one scenario, from 0 to `end`."""

    def __init__(
        self, ensemble: Ensemble, end: Fraction, quantities: list[Expr], seed: int, pipe: Any = None
    ) -> None:
        self.ensemble, self.end, self.seed, self._pipe = ensemble, end, seed, pipe
        self.quantities = dict(zip(quantities, ensemble.written_out(quantities), strict=True))
        self.times = np.linspace(0, float(end), POINTS)
        self.limits: dict[Expr, list[Limit]] = {}
        self.witness: Run | None = None
        self.with_tubes, self.deadline = True, Deadline()
        self.observed: dict[str, np.ndarray] = {}

    @cached_property
    def pipe(self) -> Any:
        """None if there was no time for it."""
        if self._pipe is not None or self.deadline.passed:
            return self._pipe
        from reach.search.enclose import enclose

        # As definitions, all the quantities are bounded in one pass.
        shown = {
            f"shown.{i}": root for i, root in enumerate(filter(self._has_tube, self.quantities.values()))
        }
        part = self.ensemble.influencing(shown.values())
        old = part.system
        system = System(old.dynamics, shown, old.disturbances, old.inputs, old.events)
        return enclose(
            Ensemble(system, part.initial, part.uncertain, part.start),
            self.end,
            gap=_GAP,
            deadline=self._share_of_time(),
        )

    def tube(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray] | None:
        """Slice edges, and proved (lower, upper) on each slice."""
        root = self.quantities[quantity]
        if not self.with_tubes or not self._has_tube(root) or not (self.pipe and self.pipe.reached > 0):
            return None
        edges = [Fraction(self.pipe.reached) * i / SLICES for i in range(SLICES + 1)]
        bounds = [self.pipe.bounds(root, a, b) for a, b in itertools.pairwise(edges)]
        return np.array(edges, dtype=float), np.array(bounds, dtype=float)

    @cached_property
    def runs(self) -> list[dict[Expr, np.ndarray]]:
        deadline = self._share_of_time()
        return [
            self._run(run, deadline)
            for run in _drawn(self.ensemble, self.end, self.seed)
            if not deadline.passed
        ]

    @cached_property
    def counterexample(self) -> dict[Expr, np.ndarray] | None:
        return self._run(self.witness, self._share_of_time()) if self.witness else None

    def _share_of_time(self) -> Deadline:
        """Most of what is left stays for the other parts of the page."""
        return Deadline(min(SECONDS, self.deadline.remaining / 3), self.deadline)

    def _has_tube(self, root: Expr) -> bool:
        """A flowpipe cannot look at other times, nor follow the rate of a state across a kink."""
        nodes, system = walk([root]), self.ensemble.system
        deciding = names(*(node.args[0] for node in nodes if node.op in ("where", "floor")))
        return all(node.op != "at" for node in nodes) and {*system.states, *system.disturbances}.isdisjoint(
            deciding
        )

    def _run(self, run: Run, deadline: Deadline) -> dict[Expr, np.ndarray]:
        columns = {str(i): root for i, root in enumerate(self.quantities.values())}
        try:
            values = simulate(self.ensemble, self.times, run, columns, deadline=deadline)
        except SimulationError as error:
            values = error.values
        return dict(zip(self.quantities, values.values(), strict=True))


def _drawn(ensemble: Ensemble, end: Fraction, seed: int) -> list[Run]:
    """The central run, and corners under disturbances that switch between their ends."""
    rng, disturbances = random.Random(seed), ensemble.system.disturbances
    if not ensemble.ranges and not disturbances:
        return [ensemble.central_run()]
    few = 2 ** len(ensemble.ranges) < RUNS

    def value(span: Range, i: int, bit: int) -> Fraction:
        if few and i >= 2 ** len(ensemble.ranges):
            return span.lo + (span.hi - span.lo) * Fraction(rng.random())
        return span[i >> bit & 1] if few else rng.choice(span)

    def signal(span: Range) -> Steps:
        times = sorted(
            {end * Fraction(rng.randrange(1, 1000), 1000) for _ in range(rng.randrange(_SWITCHES))}
        )
        return Steps([ensemble.start, *times], [rng.choice(span) for _ in range(len(times) + 1)])

    return [ensemble.central_run()] + [
        Run(
            {key: value(span, i, bit) for bit, (key, span) in enumerate(ensemble.ranges.items())},
            {key: signal(span) for key, span in disturbances.items()},
        )
        for i in range(RUNS - 1)
    ]


def scene(
    answer: Result | Enclosure, scenario: str | None, quantities: list[Expr] | None, seed: int = 0
) -> Scene:
    """The scene of these quantities, or by default of all that is required or observed."""
    if isinstance(answer, Enclosure):
        return Scene(answer.ensemble, answer.horizon, quantities or [], seed, answer.pipe)
    claim = answer.problem.claim(scenario).bind(answer.parameters)
    found = limits(claim.requirements, float(claim.horizon), claim.ensemble.written_out)
    if share := answer.extras.get("tolerance"):
        claim = answer.problem.claim(scenario).bind(tolerance_box(answer.problem, answer.parameters, share))
    observed = answer.problem.observations.get(scenario, {})
    if quantities is None:
        quantities = [*found, *(name(key) for key in observed if key in claim.ensemble.system.declared)]
    result = Scene(claim.ensemble, claim.end, list(dict.fromkeys(quantities)), seed)
    result.limits, result.observed = found, observed
    if answer.counterexample and answer.counterexample.scenario == scenario:
        result.witness = answer.counterexample.run
    return result
