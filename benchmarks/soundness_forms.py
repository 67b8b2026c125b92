"""Other ways to write a case's problem. Each has the very same runs, so the truth stays known."""

import re
from typing import Any

import numpy as np
from soundness_cases import Case

Sections = dict[str, Any]
_COPIES = 128  # of each neuron: a power of two keeps the weights exact


def plain(case: Case) -> Sections:
    return case.sections()


def in_a_scenario(case: Case) -> Sections:
    """The problem itself has other values, and requires nothing."""
    sections = case.sections()
    scenario = {key: sections.pop(key) for key in ("initial", "constants", "spec")}
    others = {section: dict.fromkeys(scenario[section], "0.9") for section in ("initial", "constants")}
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
    known |= {"atan": jnp.arctan, "min": jnp.minimum, "max": jnp.maximum}
    known["where"] = lambda condition, first, second: jnp.where(condition >= 0, first, second)

    def dynamics(t: Any, x: Any, p: dict[str, Any]) -> Any:
        values = p | dict(zip(texts, x, strict=True), t=t)
        return [eval(text.replace("^", "**"), known, values) for text in texts.values()]

    return case.sections() | {"dynamics": dynamics}


FORMS = [with_modes, in_a_scenario, plain, plain, as_a_function, through_a_network, plain, plain, plain]
