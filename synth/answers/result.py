"""The answer of `solve`, `verify`, `discover` and `check`."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reach.expression.network import Network
from reach.model.ensemble import Run
from stlset.outcome import Bounds, Counterexample, Outcome, Verdict
from synth.answers.base import Answer
from synth.answers.jumps import listed
from synth.formats import RESULT_FORMAT
from synth.formats.neural import to_text
from synth.loading.functions import trained_leaves

if TYPE_CHECKING:
    from synth.loading import Problem


@dataclass(frozen=True, repr=False)
class Result(Answer):
    """What `solve`, `verify` and `check` return. It prints as the command's report.

    Attributes:
        verdict: `proved`, `refuted`, `infeasible`, `fitted` or `unknown`. It equals that text.
        reason: What stopped the proof, and what to try.
        robustness: Proved (lower, upper) around the least margin of any run.
        requirements: The same for each requirement.
        parameters: The exact values that the verdict is about, as fractions.
        values: The same as the nearest floats.
        counterexample: If refuted: the `scenario`, the `requirement` and the `run` that breaks it.
        jumps: The first jumps of that run, as simulated.
        neural: The neural networks that the verdict is about, by name.
        arrays: The parameters that are arrays or pytrees, by name.
        warnings: Hollow requirements, unused parameters, and values outside their ranges.
        extras: Further keys of the JSON, such as `misfit`, `minimized` and `tolerance`.
        outcome: The prover's `stlset.Outcome`, with `explanations` and `left_out`.
        problem: The problem.
        history: What training recorded.

    Methods:
        to_json: What `--json` prints.
        to_dict: The same as plain data, with floats for numbers.

    Examples:
        >>> result = synth.verify(synth.example("infusion"), {"infusion": 5})
        >>> result.verdict == "proved", result.requirements["safe"][0] > 1, result.values
        (True, True, {'infusion': 5.0})
    """

    outcome: Outcome
    parameters: dict[str, Fraction]
    problem: Problem
    extras: dict[str, Any] = field(default_factory=dict)
    history: Any = None

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict

    @property
    def robustness(self) -> Bounds:
        return self.outcome.robustness

    @property
    def requirements(self) -> dict[str, Bounds]:
        return self.outcome.requirements

    @property
    def reason(self) -> str | None:
        return self.outcome.reason

    @property
    def counterexample(self) -> Counterexample | None:
        return self.outcome.counterexample

    @property
    def values(self) -> dict[str, float]:
        """The parameters as the nearest floats."""
        return {key: float(value) for key, value in self.parameters.items()}

    @property
    def neural(self) -> dict[str, Network]:
        """The neural networks that the verdict is about, by name. Each can be called, and has `weights`."""
        return self.problem.networks

    @property
    def arrays(self) -> dict[str, Any]:
        """The parameters that are arrays or pytrees, by name."""
        return self.problem.arrays

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.problem.warnings, *self.outcome.warnings]))

    @cached_property
    def jumps(self) -> list[dict[str, Any]]:
        """Those of the counterexample, from simulating it for as long as the requirements look."""
        example = self.counterexample
        if not (example and self.problem.scenario(example.scenario).ensemble.system.events):
            return []
        from stlset.stretches import finite

        # Under a tolerance, the run gives the parameters values of its own.
        values = {key: example.run.values.get(key, value) for key, value in self.parameters.items()}
        end = finite(self.problem.claim(example.scenario).bind(values)).last_read
        return listed(self.problem.scenario(example.scenario).ensemble.bind(values), example.run, end)

    def record(self) -> dict[str, Any]:
        outcome, example = self.outcome, self.outcome.counterexample
        scenarios = {}
        if outcome.explanations:
            scenarios = {c.label(key): c.scenario for c in self.problem.claims for key in c.requirements}
        explanations = {
            label: {
                "predicate": why.predicate,
                "time": why.time,
                "run": self._run(why.run, scenarios.get(label)),
                "truth": why.truth,
            }
            for label, why in outcome.explanations.items()
        }
        return (
            {
                "format": RESULT_FORMAT,
                "verdict": str(outcome.verdict),
                "reason": outcome.reason,
                "parameters": self.parameters,
                "robustness": outcome.robustness,
                "requirements": outcome.requirements,
                "counterexample": example
                and {"scenario": example.scenario, "requirement": example.requirement}
                | self._run(example.run, example.scenario)
                | {"jumps": self.jumps},
                "left_out": outcome.left_out,
                "warnings": self.warnings,
                "explanations": explanations,
            }
            | self._trained()
            | self.extras
        )

    def _trained(self) -> dict[str, Any]:
        """Trained weights are part of the answer, as parameters are."""
        texts = {key: to_text(self.neural[key]) for key in self.problem.trained_networks}
        leaves = {key: trained_leaves(tree) for key, tree in self.arrays.items()}
        return {key: value for key, value in (("neural", texts), ("arrays", leaves)) if value}

    def _run(self, run: Run, scenario: str | None) -> dict[str, Any]:
        states = self.problem.claim(scenario).ensemble.initial
        aliases = self.problem.scenario(scenario).aliases
        own_names = {alias.value: key for key, alias in aliases.items() if key not in run.values}

        def written(key: str) -> str:
            return own_names.get(key, key)

        return {
            "initial": {key: value for key, value in run.values.items() if key in states},
            "constants": {written(key): value for key, value in run.values.items() if key not in states},
            "disturbances": {
                written(key): {"times": steps.times, "values": [level.value for level in steps.values]}
                for key, steps in run.disturbances.items()
            },
        }
