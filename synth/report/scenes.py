"""The tubes and sampled runs that figures show, computed once for each scenario."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import Expr, name, names, walk
from reach.expression.functions import SWITCHES
from reach.model.ensemble import Ensemble, Run
from reach.model.system import Range, Steps
from reach.simulation.accurate import SimulationError, Trajectory, trajectory
from stlset.stretches import finite
from synth.answers.enclosure import Enclosure, possible_modes
from synth.answers.result import Result
from synth.problem.tolerance import tolerance_box
from synth.report.limits import Limit, limits

RUNS = 12
POINTS = 601
SLICES = 300
SECONDS = 15  # for a scene's tube, and again for its runs: a picture must not cost more than the proof
_GAP = 1.0  # tighter final widths take longer, and hardly show
_SWITCHES = 12
_MOST_JUMPS = 300  # more would not show


class Sample(NamedTuple):
    """One run, also just before and after each of its `jumps`. `values` has the quantities and modes."""

    times: np.ndarray
    values: dict[Expr, np.ndarray]
    jumps: np.ndarray


class Scene:
    """Some quantities of one scenario, from 0 to `end`."""

    def __init__(
        self, ensemble: Ensemble, end: Fraction, quantities: list[Expr], seed: int, pipe: Any = None
    ) -> None:
        self.ensemble, self.end, self.seed, self._pipe = ensemble, end, seed, pipe
        self.quantities = dict(zip(quantities, ensemble.written_out(quantities), strict=True))
        self.modes = ensemble.system.mode_states
        self.limits: dict[Expr, list[Limit]] = {}
        self.witness: Run | None = None
        self.with_tubes, self.deadline = True, Deadline()
        self.observed: dict[str, np.ndarray] = {}

    @cached_property
    def pipe(self) -> Any:
        """None if there was no time for it, or if the model is one that cannot be enclosed."""
        if self._pipe is not None or self.deadline.passed:
            return self._pipe
        from reach.search.enclose import enclose

        # As definitions, all the quantities are bounded in one pass.
        shown = {
            f"shown.{i}": root for i, root in enumerate(filter(self._has_tube, self.quantities.values()))
        }
        part = self.ensemble.influencing([*shown.values(), *map(name, self.modes)])
        ensemble = Ensemble(
            part.system.replaced(definitions=shown), part.initial, part.uncertain, part.start, part.assume
        )
        try:
            return enclose(ensemble, self.end, gap=_GAP, deadline=self._share_of_time())
        except InputError:
            return None

    def tube(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray] | None:
        """Slice edges, and proved (lower, upper) on each slice."""
        root = self.quantities[quantity]
        if not (self._has_tube(root) and (edges := self._edges())):
            return None
        return np.array(edges, dtype=float), self.pipe.sliced(root, SLICES)

    def possible_modes(self, state: str) -> Iterator[tuple[float, float, list[str]]]:
        """Each slice's ends, and the modes outside which no run is there."""
        for start, end in itertools.pairwise(self._edges()):
            yield float(start), float(end), possible_modes(self.pipe, start, end, state)

    def _edges(self) -> list[Fraction]:
        if not (self.with_tubes and self.pipe and self.pipe.reached > 0):
            return []
        return [Fraction(self.pipe.reached) * i / SLICES for i in range(SLICES + 1)]

    @cached_property
    def runs(self) -> list[Sample]:
        deadline = self._share_of_time()
        return [
            self._run(run, deadline)
            for run in _drawn(self.ensemble, self.end, self.seed)
            if not deadline.passed
        ]

    @cached_property
    def counterexample(self) -> Sample | None:
        return self._run(self.witness, self._share_of_time()) if self.witness else None

    def _share_of_time(self) -> Deadline:
        """Most of what is left stays for the other parts of the page."""
        return Deadline(min(SECONDS, self.deadline.remaining / 3), self.deadline)

    def _has_tube(self, root: Expr) -> bool:
        """A flowpipe cannot look at other times, nor follow the rate of a state across a kink."""
        nodes, system = walk([root]), self.ensemble.system
        deciding = names(*(node.args[0] for node in nodes if node.op in SWITCHES))
        moving = {*system.states, *system.disturbances} - self.modes.keys()
        return all(node.op != "at" for node in nodes) and moving.isdisjoint(deciding)

    def _run(self, run: Run, deadline: Deadline) -> Sample:
        roots = self.quantities | {name(state): name(state) for state in self.modes}
        columns = {str(i): root for i, root in enumerate(roots.values())}

        def simulated(times: np.ndarray) -> Trajectory | SimulationError:
            try:
                return trajectory(self.ensemble, times, run, columns, deadline=deadline)
            except SimulationError as error:
                return error

        end = float(self.end)
        found = simulated(times := np.linspace(0, end, POINTS))
        jumps = np.unique([jump.time for jump in found.jumps if jump.time >= 0])[:_MOST_JUMPS]
        if jumps.size and not deadline.passed:
            around = np.clip([jumps - 1e-7 * end, jumps + 1e-7 * end], 0, end)
            found = simulated(times := np.union1d(times, around))
        return Sample(times, dict(zip(roots, found.values.values(), strict=True)), jumps)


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

    corners = [
        Run(
            {key: value(span, i, bit) for bit, (key, span) in enumerate(ensemble.ranges.items())},
            {key: signal(span) for key, span in disturbances.items()},
        )
        for i in range(RUNS - 1)
    ]
    return [ensemble.central_run(), *map(ensemble.admitted, corners)]


def scene(
    answer: Result | Enclosure, scenario: str | None, quantities: list[Expr] | None, seed: int = 0
) -> Scene:
    """The scene of these quantities, or by default of all that is required or observed."""
    if isinstance(answer, Enclosure):
        return Scene(answer.ensemble, answer.horizon, quantities or [], seed, answer.pipe)
    claim = finite(answer.problem.claim(scenario).bind(answer.parameters))
    found = limits(claim.requirements, float(claim.horizon), claim.ensemble.written_out)
    if share := answer.extras.get("tolerance"):
        box = tolerance_box(answer.problem, answer.parameters, share)
        claim = finite(answer.problem.claim(scenario).bind(box))
    observed = answer.problem.observations.get(scenario, {})
    if quantities is None:
        quantities = [*found, *(name(key) for key in observed if key in claim.ensemble.system.declared)]
    result = Scene(claim.ensemble, claim.end, list(dict.fromkeys(quantities)), seed)
    result.limits, result.observed = found, observed
    if answer.counterexample and answer.counterexample.scenario == scenario:
        result.witness = answer.counterexample.run
    return result
