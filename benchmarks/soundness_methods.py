"""Lower bounds by methods that the search seldom picks for systems as small as the campaign's."""

import math
from dataclasses import replace
from typing import Any


def _lower(task: Any, settings: Any) -> float:
    from stlset.core.task import Attempt

    signals = task.signals(task.ranges, Attempt(settings))
    return min(signals.bounds(key)[0] for key in task.formulas)


def own_clocks(task: Any) -> float:
    from reach.search.strategy import first_taylor

    return _lower(task, replace(first_taylor(task.model), clocks=True, max_work=0.3))


def implicit_steps(task: Any, parts: bool = False) -> float:
    from reach.search.strategy import first_implicit

    return _lower(task, replace(first_implicit(task.model), rough_segments=64, max_work=0.4, parts=parts))


def implicit_steps_in_parts(task: Any) -> float:
    return implicit_steps(task, parts=True)


def careful_steps(task: Any) -> float:
    from reach.search.strategy import careful, suits_clocks

    return _lower(task, replace(careful(task.model), max_work=0.6)) if suits_clocks(task.model) else -math.inf


def a_lasting_region(task: Any) -> float:
    from reach.search.strategy import LASTING

    return _lower(task, replace(LASTING, max_work=0.1))


def the_adjoint_method(task: Any) -> float:
    from reach.integration.adjoint import prepared
    from reach.search.strategy import ADJOINT

    return _lower(task, ADJOINT) if prepared(task.outputs, ADJOINT, task.end) else -math.inf


def lower_bounds(claim: Any, number: int) -> dict[str, float]:
    """Those of the methods whose turn it is. The adjoint method suits few systems, so it has most turns."""
    from stlset.core.task import Task

    turns = {0: own_clocks, 7: implicit_steps, 14: implicit_steps_in_parts, 21: careful_steps}
    turns |= dict.fromkeys((4, 12, 20, 28, 36), a_lasting_region)
    method = turns.get(number % 40, the_adjoint_method if number % 2 else None)
    return {method.__name__.replace("_", " "): method(Task(claim))} if method and not claim.is_endless else {}
