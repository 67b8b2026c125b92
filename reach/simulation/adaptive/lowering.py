"""An ensemble and its outputs as the records and instructions that the kernels read."""

import copy
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Self

import numpy as np

from reach.expression import ONE, ZERO, Expr, derivative, evaluate, name, names, number
from reach.expression.network import Network, Weights
from reach.expression.poles import without_poles
from reach.model.ensemble import Ensemble
from reach.model.events import Transition
from reach.simulation.adaptive import explicit, layout
from reach.simulation.adaptive.elimination import SPARE
from reach.simulation.adaptive.instructions import DIRECTIONS, Assembler, Segment
from reach.simulation.adaptive.layout import Lanes, Solver
from reach.simulation.adaptive.surfaces import Surfaces

MAX_IMPLICIT_STATES = 2000  # the matrices are dense
MAX_SLIDING = 64  # surfaces at once
MAX_LANES = 32
_LANE_VALUES = 4_000_000  # in all lanes
_LOWEST = number(-(10**308))


class Program:
    """`states` has the `moving` ones first, and `transitions` the events before the inputs.

    `given` names the ranges and parameters that a run needs. The `outputs` must be written out, and may read
    further `parameters`. In its `rates`, `outputs` and `resets`, the sides of the `surfaces` decide switches.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr], parameters: Sequence[str] = ()) -> None:
        self.equations = equations = ensemble.equations
        self.moving = _loneliest_first(
            {k: rate for k, rate in equations.dynamics.items() if rate is not ZERO}
        )
        self.states = self.moving + [key for key, rate in equations.dynamics.items() if rate is ZERO]
        self.transitions = sorted(equations.transitions, key=lambda jump: jump.event is None)
        self.given = list(dict.fromkeys([*ensemble.ranges, *ensemble.parameters, *parameters]))
        events = [jump for jump in self.transitions if jump.event is not None]

        surfaces = Surfaces([*self.moving, "t"])
        rates = surfaces.held(without_poles(equations.dynamics[key] for key in self.moving), switches=True)
        conditions = [surfaces.truth(jump.condition) if jump.condition else ONE for jump in events]
        priorities = surfaces.held((jump.priority or _LOWEST for jump in events), add=False)
        margins = [surface.margin for surface in surfaces.found]
        slopes = derivative(margins, {key: name(f"#rate {key}") for key in self.moving} | {"t": ONE})

        self.surfaces, self.rates, self.slopes = surfaces.found, rates, slopes
        self.outputs = surfaces.held(without_poles(outputs), add=False)
        self.resets = [
            dict(zip(jump.set, surfaces.held(jump.set.values(), add=False), strict=True))
            for jump in self.transitions
        ]

        # A start that is a range goes by its state's name, so it is given in that state's slot.
        constants = [key for key in self.given if key not in equations.dynamics]
        blocks: dict[str, Sequence[str | None]] = {
            "time": ["t"],
            "rates": [f"#rate {key}" for key in self.moving],
            "disturbances": list(equations.disturbances),
            "given": [key if key not in equations.dynamics else None for key in self.given],
            "sides": [surface.side.value for surface in surfaces.found],
            "integers": [surface.integer.value for surface in surfaces.found],
        }
        self.variables = [*self.states, *(key for block in blocks.values() for key in block)]
        assembler = Assembler(self.variables, constants)
        sizes = np.cumsum([len(self.states), *map(len, blocks.values())]).tolist()
        fields = dict(zip([*blocks, "variables"], sizes, strict=True))
        segments = {"field": assembler.segment(rates, range(fields["rates"], fields["disturbances"]))}
        results = {"margins": margins, "slopes": slopes, "outputs": self.outputs}
        for key, roots in (results | {"conditions": [*conditions, *priorities]}).items():
            slots = assembler.reserve(len(roots))
            fields[key], segments[key] = slots.start, assembler.segment(roots, slots)
        fields["priorities"] = fields["conditions"] + len(events)
        segments["start"] = self._start(assembler, fields["given"])
        self._transitions = np.array(
            [_transition(assembler, *pair) for pair in zip(self.transitions, self.resets, strict=True)],
            layout.TRANSITION,
        )
        segments["once"] = len(assembler.rows), len(assembler.rows) + len(assembler.once)

        fields |= {"moving": len(self.moving), "states": len(self.states), "events": len(events)}
        fields |= {"slots": len(assembler.memory), "transitions": len(self.transitions)}
        fields |= {"surfaces": len(margins), "forced": "t" in names(*rates)}
        self._model = np.array([_fields(layout.MODEL, fields, segments)], layout.MODEL)
        self._surfaces = np.array(
            [_fields(layout.SURFACE, vars(s) | {"side": 0}, {}) for s in surfaces.found], layout.SURFACE
        )
        self._code = np.array(assembler.rows + assembler.once, np.uint32).reshape(-1, 5)
        self._memory, self._weights = np.array(assembler.memory), assembler.weights
        self.size = segments["field"][1] - segments["field"][0]

    def with_weights(self, weights: Mapping[Network, Weights]) -> Self:
        """The same instructions, with other weights in some networks."""
        other = copy.copy(self)
        other._memory = self._memory.copy()
        for network, layer, slots in self._weights:
            if network in weights:
                other._memory[slots] = np.column_stack(weights[network][layer]).ravel()
        return other

    def working_space(self, first: int, stop: int) -> tuple[Solver, Lanes]:
        """For one thread, which takes these runs."""
        size, slots = len(self.moving), len(self._memory)
        dense = size if size <= MAX_IMPLICIT_STATES else 0
        sliding = min(int(self._surfaces["switches"].sum()), MAX_SLIDING)
        widest = max(dense, sliding)
        count = max(1, min(stop - first, MAX_LANES, _LANE_VALUES // (slots + 4 * dense**2)))
        solvers = Solver(
            model=self._model.view(np.recarray),
            run=np.zeros(count, layout.RUN).view(np.recarray),
            surfaces=np.tile(self._surfaces, count).view(np.recarray),
            transitions=np.tile(self._transitions, count).view(np.recarray),
            code=self._code,
            memory=np.tile(self._memory, count),
            bounds=np.zeros((count * slots, 2)),
            saved=np.zeros((count * 3, len(self.variables))),
            path=np.zeros((count * (layout.DEGREE + 1), size)),
            vectors=np.zeros((count * layout.VECTORS, size)),
            stages=np.zeros((layout.STAGES, size)),
            tangents=np.zeros((slots, DIRECTIONS)),
            jacobian=np.zeros((count * dense, dense)),
            factors=np.zeros((count * 3, dense, dense), complex),
            patterns=np.zeros((count * 4, widest, widest + SPARE), np.uint32),
            unknowns=np.zeros(size + sliding, complex),
            sliding=np.zeros(count * sliding, np.int64),
            branches=np.zeros((sliding + 1, size + sliding)),
            coupling=np.zeros((sliding, sliding), complex),
        )
        rows = np.zeros((explicit.ROWS, max(size, 1) * count))
        return solvers, Lanes(count, np.array([first, stop]), self._memory.repeat(count), rows)

    def _start(self, assembler: Assembler, given: int) -> Segment:
        """The starts that are ranges come first, since the others may read them."""
        drawn = {key: given + i for i, key in enumerate(self.given) if key in self.equations.dynamics}
        first, _ = assembler.copies(drawn.values(), map(assembler.variables.__getitem__, drawn))
        others = {key: value for key, value in self.equations.start.items() if key not in drawn}
        return first, assembler.segment(list(others.values()), map(assembler.variables.__getitem__, others))[
            1
        ]


def _transition(assembler: Assembler, jump: Transition, reset: dict[str, Expr]) -> tuple:
    values = assembler.reserve(len(reset))
    segments = {
        "values": assembler.segment(list(reset.values()), values),
        "reset": assembler.copies(values, map(assembler.variables.__getitem__, reset)),
    }
    return _fields(layout.TRANSITION, vars(jump) | {"guarded": jump.condition is not None}, segments)


def _loneliest_first(rates: dict[str, Expr]) -> list[str]:
    """The states by how many others they meet. Elimination in this order fills in few entries."""
    own = {name(key): 1 << i for i, key in enumerate(rates)}
    reads = evaluate(rates.values(), lambda _, *used: reduce(operator.or_, used, 0), own)
    size = len(rates)
    packed = np.frombuffer(b"".join(bits.to_bytes(size // 8 + 1, "little") for bits in reads), np.uint8)
    meets = np.unpackbits(packed.reshape(size, size // 8 + 1), axis=1, count=size, bitorder="little")
    keys = list(rates)
    return [keys[i] for i in np.argsort((meets | meets.T).sum(axis=0), kind="stable")]


def _fields(record: np.dtype, values: dict, segments: dict[str, Segment]) -> tuple:
    """The values of a record, with 0 for those that are not given."""
    for key, (first, stop) in segments.items():
        values = values | {f"{key}_first": first, f"{key}_stop": stop}
    return tuple(values.get(key, 0) for key in record.names or ())
