"""The answer of `discover`: the first network's result, with the best few beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stlset.outcome import Verdict
from synth.answers.result import Result

_BRIEF = ("verdict", "reason", "robustness", "parameters")


@dataclass(frozen=True, repr=False)
class Discovery(Result):
    """What `discover` returns: the `Result` of the best network, whose `problem` is an ordinary one.

    Attributes:
        edges: Its edges, such as "a -> b".
        networks: The results of the best few, this one first. Each has its edges in `extras["edges"]`.

    Examples:
        >>> problem = synth.Problem(
        ...     horizon=8,
        ...     initial={"sensor": 0, "reporter": 0},
        ...     network={"rates": (0.1, 5), "drive": {"sensor": 1}, "forbid": ["* * sensor", "* -| *"]},
        ...     spec="always[5,8] (1 <= reporter <= 2)",
        ... )
        >>> found = synth.discover(problem)
        >>> print(synth.verify(found.problem, found, tolerance="5%").verdict)
        proved
    """

    networks: Sequence[Result] = ()

    @classmethod
    def of(cls, networks: Sequence[Result], graphs: int, generations: int) -> "Discovery":
        first = networks[0]
        proved = [set(each.extras["edges"]) for each in networks if each.verdict == Verdict.PROVED]
        shared = sorted(set.intersection(*proved)) if proved else []
        extras = first.extras | {"shared_edges": shared, "graphs_trained": graphs, "generations": generations}
        return cls(first.outcome, first.parameters, first.problem, extras, first.history, networks)

    @property
    def edges(self) -> list[str]:
        return self.extras["edges"]

    def record(self) -> dict[str, Any]:
        records = [(each.extras, each.record()) for each in self.networks]
        return super().record() | {
            "networks": [own | {key: all[key] for key in _BRIEF} for own, all in records]
        }
