"""Other ways to write a case's problem. Each has the very same runs, so the truth stays known."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from soundness_cases import Case
from soundness_families import NEURONS

Sections = dict[str, Any]
_COPIES = 128  # of each neuron: a power of two keeps the weights exact


def plain(case: Case) -> Sections:
    return case.sections()


def in_a_scenario(case: Case) -> Sections:
    """The problem itself has other values, and requires nothing."""
    sections = case.sections()
    scenario = {key: sections.pop(key) for key in ("initial", "constants", "spec")}
    assumed = {key: f"{sum(span) / 2:.4f}" for key, span in case.ranges.items() if case.shape}
    others = {
        part: {key: assumed.get(key, "0.9") for key in scenario[part]} for part in ("initial", "constants")
    }
    return sections | others | {"scenarios": {"real": scenario}}


def with_modes(case: Case) -> Sections:
    """Runs switch between two equal modes, on guards near the start of x."""
    level = float(np.mean(case.values["x"]))
    sections = case.sections()
    switches = [
        {"from": "low", "to": "high", "when": f"x >= {level + 0.05:.3f}"},
        {"from": "high", "to": "low", "when": f"x <= {level - 0.05:.3f}"},
    ]
    modes = {key: {"dynamics": sections["dynamics"]} for key in ("low", "high")}
    return sections | {
        "modes": modes,
        "start_mode": "low",
        "events": [*sections.get("events", []), *switches],
    }


def through_a_network(case: Case) -> Sections:
    """The dynamics read x as relu(x) - relu(-x)."""
    from reach import Layer, Network

    signs = np.repeat([1.0, -1.0], _COPIES)
    layers = Layer(signs[:, None], np.zeros(len(signs)), "relu"), Layer(signs[None] / _COPIES, np.zeros(1))
    sections = case.sections()
    return sections | {
        "dynamics": {key: re.sub(r"\bx\b", "seen", text) for key, text in sections["dynamics"].items()},
        "neural": {"eye": {"network": Network(layers), "inputs": ["x"], "outputs": ["seen"]}},
    }


def as_a_function(case: Case) -> Sections:
    import jax.numpy as jnp

    texts = case.family.dynamics
    known = {key: getattr(jnp, key) for key in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "abs")}
    known |= {"atan": jnp.arctan, "min": jnp.minimum, "max": jnp.maximum, "sign": jnp.sign}
    known["where"] = lambda condition, first, second: jnp.where(condition >= 0, first, second)

    def dynamics(t: Any, x: Any, p: dict[str, Any]) -> Any:
        values = p | dict(zip(texts, x, strict=True), t=t)
        return [eval(text.replace("^", "**"), known, values) for text in texts.values()]

    return case.sections() | {"dynamics": dynamics}


def with_a_sampled_network(case: Case) -> Sections:
    """The network takes the place of the state z, and of the event that sets it."""
    from reach import Layer, Network

    sections, neurons = case.sections(), np.array(NEURONS)
    hidden = Layer(neurons[:, :2].copy(), neurons[:, 2].copy(), case.family.activation)
    network = Network((hidden, Layer(neurons[:, 3:].T.copy(), np.zeros(1))))
    every = sections.pop("events")[0]["every"]
    plant = {key: {k: v for k, v in sections[key].items() if k != "z"} for key in ("initial", "dynamics")}
    controller = {"network": network, "inputs": ["x", "y"], "outputs": ["z"], "every": every}
    return sections | plant | {"neural": {"controller": controller}}


# The first two cost six times as much as the others, and some families have guards or networks of their own.
_FORMS = [with_modes, through_a_network, *[as_a_function] * 2, *[in_a_scenario] * 3, *[plain] * 16]


def form_of(case: Case, number: int) -> Callable[[Case], Sections]:
    """The forms take turns. A family with guards gets no others, and no network before its switch."""
    form = with_a_sampled_network if case.family.activation else _FORMS[number % len(_FORMS)]
    return plain if case.family.guards and form in (with_modes, through_a_network) else form
