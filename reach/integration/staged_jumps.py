"""Carry a set through a jump that evaluates networks. The set has further rows while it does."""

from functools import partial

import numpy as np

from reach.arithmetic.rounding import quietly
from reach.control.blame import Blame
from reach.core.jumps import JumpWork, new_jump_work
from reach.core.monomials import Basis
from reach.core.networks import NetworkMap, prepared
from reach.core.sets import Channels, new_set
from reach.core.status import NO_SLOT
from reach.expression import Expr
from reach.integration import taylor_loop
from reach.kernels import Matrix
from reach.model.prepared import Model
from reach.model.stages import Call, Stages
from reach.model.tape import Program

_MAP_WORK = 5e-5


class StagedJump:
    """`work` is that of the last jump. `blames` has a hint for each network."""

    def __init__(self, model: Model, stages: Stages, basis: Basis) -> None:
        self.states, self.basis = len(model.states), basis
        wide = model.with_spare(stages.spare)
        self.rows, self.work = len(wide.states), 0.0
        self.blames: list[Blame] = []
        self.steps: list[tuple] = []
        for step in stages.steps:
            if isinstance(step, Call):
                layers = model.remembered(step.network, partial(prepared, step.network))
                rows = ([wide.position[key] for key in keys] for keys in (step.inputs, step.outputs))
                places = list(step.outputs.values())
                self.blames.append(blame := Blame(basis.variables))
                self.steps.append(
                    (self._call, NetworkMap(layers, basis), blame, *map(np.array, (*rows, places)))
                )
            else:
                program = wide.map(step)
                self.steps.append((self._map, program, new_jump_work(program.tape, basis)))
        self.culprit: Expr | None = None  # an expression that may be undefined

    @quietly
    def __call__(self, polynomial: Matrix, generators: Matrix) -> tuple[Matrix, Matrix]:
        self.work = 0.0
        points = _widened(polynomial, self.rows, 0), _widened(generators, self.rows, 0)
        for perform, *arguments in self.steps:
            points = perform(*points, *arguments)
        return points[0][: self.states], points[1][: self.states]

    def _call(
        self, polynomial: Matrix, generators: Matrix, network: NetworkMap, blame: Blame, *rows: np.ndarray
    ) -> tuple:
        inputs, outputs, places = rows
        image = network(polynomial[inputs], generators[inputs])
        generators = _widened(generators, self.rows, image.generators.shape[1] - generators.shape[1])
        polynomial[outputs], generators[outputs] = image.polynomial[places], image.generators[places]
        self.work += image.work
        blame.note(image)
        return polynomial, generators

    def _map(self, polynomial: Matrix, generators: Matrix, program: Program, work: JumpWork) -> tuple:
        used, none = generators.shape[1], Channels(*np.zeros((2, 0, self.rows)))
        old, new = (
            new_set(self.rows, self.basis, used + self.rows + len(program.tape.rough), none) for _ in "ab"
        )
        old.polynomial[:], old.generators[:, :used], old.used[0] = polynomial, generators, used
        if (slot := taylor_loop.jump(program.tape, self.basis, old, work, new)) != NO_SLOT:
            self.culprit = self.culprit or program.sources[slot]
        self.work += _MAP_WORK
        return new.polynomial, new.generators[:, : new.used[0]]


def _widened(matrix: Matrix, rows: int, more_columns: int) -> Matrix:
    result = np.zeros((rows, matrix.shape[1] + more_columns))
    result[: len(matrix), : matrix.shape[1]] = matrix
    return result
