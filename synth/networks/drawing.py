"""One figure of a network: its graph, and beside it the central run of each scenario."""

import io

from matplotlib.figure import Figure

from reach.deadline import Deadline
from reach.simulation.accurate import SimulationError
from synth.answers.result import Result
from synth.calls.simulation import simulate
from synth.report.axes import LITERAL
from synth.report.graph import plot_graph

MOST_SCENARIOS = 3


def drawing(result: Result, kind: str = "svg", deadline: Deadline | None = None) -> bytes:
    """The content of an image file. Species that have no edge and do not matter are left out of the runs.

    After the deadline, only the graph is drawn.
    """
    problem = result.problem
    linked = {word for edge in result.extras["edges"] for word in edge.split()}
    species = [
        key for key in problem.document["initial"] if key in linked or key not in result.outcome.left_out
    ]
    scenarios = [claim.scenario for claim in problem.claims][
        : 0 if deadline and deadline.passed else MOST_SCENARIOS
    ]
    figure = Figure(figsize=(4.2 * (1 + len(scenarios)), 3.8), layout="constrained")
    left, *panels = figure.subplots(1, 1 + len(scenarios), squeeze=False)[0]
    plot_graph(result, left)
    for ax, scenario in zip(panels, scenarios, strict=True):
        try:
            time, *runs = simulate(
                problem, result, scenario=scenario, columns=species, time_limit=deadline
            ).values()
        except SimulationError as error:
            time, *runs = error.values.values()
        lines = [ax.plot(time, run, ls="-" if i < 10 else "--")[0] for i, run in enumerate(runs)]
        ax.set_title(scenario or "", **LITERAL)
        ax.set(xlabel="time", xlim=(time[0], time[-1]))
        ax.spines[["top", "right"]].set_visible(False)
    if panels:
        figure.legend(lines, species, loc="outside right center", frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format=kind)
    return content.getvalue()
