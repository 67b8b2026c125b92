"""Random systems and formulas for the soundness campaign. Nothing here uses the packages under test.

All times are whole tenths.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from soundness_families import Family

HORIZON, END, SETTLED = 20, 40, 100  # no formula looks further ahead than END, unless it is for all time
PAST = "historically", "once", "since"
_QUANTITIES = ["{0}"] * 8 + ["{0} - {1}/2", "{0}*{1}", "{0}^2 + {1}^2", "abs({0} - 0.6)", "sin(2*{0})"]


class Node(NamedTuple):
    """A formula. A comparison (`op` is "<=", ">" and so on) sets `quantity` against `level`.

    A "mode" holds while a run is in the mode that `quantity` names.
    """

    op: str
    operands: tuple["Node", ...] = ()
    window: tuple[int, float] | None = None
    quantity: str = ""
    level: float = 0.0

    def __str__(self) -> str:
        if self.op == "mode":
            return f"mode({self.quantity})"
        if not self.operands:
            return f"{self.quantity} {self.op} {self.level!r}"
        word = self.op + (f"[{self.window[0] / 10},{self.window[1] / 10}]" if self.window else "")
        parts = [f"({operand})" for operand in self.operands]
        return f"{word} {parts[0]}" if len(parts) == 1 else f" {word} ".join(parts)

    def comparisons(self) -> list["Node"]:
        return [node for node in self.nodes() if not node.operands and node.op != "mode"]

    def nodes(self) -> list["Node"]:
        return [self, *(node for operand in self.operands for node in operand.nodes())]

    def raised(self, amount: float) -> "Node":
        """The formula whose robustness on every run is higher by `amount`, to nine decimals."""
        if not self.operands:
            return self._replace(level=round(float(self.level + (amount if "<" in self.op else -amount)), 9))
        signs = [-1 if self.op in ("not", "->") else 1, 1]
        return self._replace(operands=tuple(p.raised(s * amount) for p, s in zip(self.operands, signs)))  # noqa: B905


@dataclass(frozen=True)
class Case:
    """`values` has a number or a range for each start and constant. Jumps and switches come at `instants`.

    `shape` is what is assumed of two ranges: an "ellipse" within them, or that a "corner" is cut off.
    """

    family: Family
    values: dict[str, Any]
    instants: list[int]
    push: tuple[float, float]
    hold: bool
    shape: str | None = None
    formula: Node = Node("")  # noqa: RUF009

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {key: value for key, value in self.values.items() if isinstance(value, tuple)}

    @property
    def end(self) -> int:
        """Of the reference's runs."""
        return END + SETTLED * self.family.endless

    def gauge(self, p: Any, q: Any) -> Any:
        """At most 1 where the assumption holds, for ranges that are scaled to [-1, 1]."""
        return {None: 0, "ellipse": p * p + q * q, "corner": 2 * (p + q)}[self.shape]

    def sections(self) -> dict[str, Any]:
        """The keywords of a problem. Numbers are text, which means the decimal that is written."""
        family, times = self.family, [str(instant / 10) for instant in self.instants]
        text = {k: list(map(str, v)) if k in self.ranges else str(v) for k, v in self.values.items()}
        sections: dict[str, Any] = {
            "horizon": HORIZON // 10,
            "after_horizon": "hold" if self.hold else "run",
            "initial": {key: text.pop(key) for key in family.dynamics},
            "constants": text,
            "dynamics": family.dynamics,
            "spec": str(self.formula),
        }
        if family.jump:
            sections["events"] = [
                {"set": family.jump} | ({"every": times[1]} if family.periodic else {"at": times})
            ]
        if family.guards and not family.filippov:
            events = [dict(zip(("when", "from", "to", "set"), g, strict=True)) for g in family.guards]
            sections["events"] = [{key: value for key, value in e.items() if value} for e in events]
        if family.modes and not family.filippov:
            sections["modes"] = {key: {"dynamics": rates} for key, rates in family.modes.items()}
            sections["start_mode"] = next(iter(family.modes))
        if family.switched:
            sections["inputs"] = {"u": {"times": [0, *times], "values": [0, 1, 0, 1]}}
        if family.disturbed:
            sections["disturbances"] = {"w": list(map(str, self.push))}
        if self.shape:
            p, q = (f"(2*{key} - {lo} - {hi})/({hi} - {lo})" for key, (lo, hi) in self.ranges.items())
            sections["assume"] = [
                f"({p})^2 + ({q})^2 <= 1" if self.shape == "ellipse" else f"{p} + {q} <= 0.5"
            ]
        return sections


def draw_system(family: Family, rng: np.random.Generator) -> Case:
    values: dict[str, Any] = {key: round(rng.uniform(0.55, 1.45), 3) for key in "abck"}
    values |= {key: round(rng.uniform(0.3, 1.2), 3) for key in family.dynamics}
    for key in family.ranges.split():
        values[key] = values[key], round(values[key] + 10 ** rng.uniform(-2, -0.5), 3)
    if any("peak" in guard.when for guard in family.guards):
        values["peak"] = round(math.hypot(rng.uniform(*values["x"]), values["y"] / 2 / values["a"] ** 0.5), 4)
    instants = sorted(rng.choice(np.arange(1, 25), 3, replace=False).tolist())
    if family.periodic:
        instants = list(range(0, END + SETTLED + 1, int(rng.integers(2, 6))))
    push = -round(rng.uniform(0.01, 0.2), 3), round(rng.uniform(0.01, 0.2), 3)
    hold = bool(rng.random() < 0.15) and not family.endless
    assumes = len(family.ranges.split()) == 2 and rng.random() < 0.3
    return Case(
        family, values, instants, push, hold, str(rng.choice(["ellipse", "corner"])) if assumes else None
    )


def with_formula(case: Case, level_of: Callable[[str], float], rng: np.random.Generator) -> Case:
    """Add up to three nested temporal operators. `level_of(quantity)` is a value that the quantity takes."""
    family, states = case.family, list(case.family.dynamics)
    has_past = rng.random() < 0.25

    def comparison() -> Node:
        if family.modes and not family.filippov and rng.random() < 0.15:
            return Node("mode", quantity=str(rng.choice(list(family.modes))))
        has_rate = not (family.disturbed or family.guards or family.activation or case.hold)
        extra = ["{0} - at({0}, 0.5)"] * (not family.endless) + ["rate({0})"] * has_rate
        quantity = rng.choice(_QUANTITIES + extra).format(*rng.permutation(states * 2))
        return Node(str(rng.choice(["<=", ">=", "<", ">"])), quantity=quantity, level=level_of(quantity))

    def formula(size: int, depth: int, latest: int) -> Node:
        """One that is read at times up to `latest`."""
        if size <= 0:
            return comparison()
        temporal = ["always", "eventually", "until"] * 2 + [*PAST] * 4 * (has_past and latest > 0)
        ops = temporal * (depth < 3) + ["and", "or", "->", "not"] * (depth > 0 or size > 2)
        op, window = str(rng.choice(ops)), None
        if op in temporal:
            depth += 1
            if (op in PAST or latest < HORIZON) and rng.random() < 0.25:
                latest = latest if op in PAST else HORIZON
            else:
                window = tuple(sorted((int(rng.integers(0, 7) * rng.integers(2)), int(rng.integers(1, 11)))))
                latest += window[1] * (op not in PAST)
        first = int(rng.integers(size))
        sizes = [first, size - 1 - first] if op in ("until", "since", "and", "or", "->") else [size - 1]
        return Node(op, tuple(formula(part, depth, latest) for part in sizes), window)

    size = int(rng.integers(1, 6))
    if not family.endless:
        return replace(case, formula=formula(size, 0, 0))
    lasting = Node("always", (formula(size - 1, 1, SETTLED),), (int(rng.integers(0, 11)), math.inf))
    return replace(case, formula=Node("eventually", (lasting,), (0, 5)) if rng.random() < 0.3 else lasting)
