"""Random systems and formulas for the soundness campaign. Nothing here uses the packages under test.

All times are whole tenths. In a family, a, b and c are random coefficients, and `ranges` names the
states and constants that are uncertain.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

HORIZON, END = 20, 40  # in tenths; no formula looks beyond END


@dataclass(frozen=True)
class Family:
    """`solution` is a closed form, in which a state's name means its start. w disturbs, u is an input."""

    dynamics: dict[str, str]
    ranges: str = "x"
    solution: dict[str, str] | None = None
    jump: dict[str, str] = field(default_factory=dict)
    periodic: bool = False
    disturbed: bool = False
    switched: bool = False


FAMILIES = {
    "pushed_spring": Family({"x": "y", "y": "-4*a*x - b*y + w"}, disturbed=True),
    "pushed_pendulum": Family({"x": "y", "y": "-3*a*sin(x) - b*y + w"}, disturbed=True),
    "pushed_cubic": Family({"x": "-a*x^3 + b*sin(3*t) + w"}, disturbed=True),
    "shaken_gain": Family({"x": "b - (a + w)*x"}, disturbed=True),
    "turning_push": Family({"x": "(t - a)*w - b*x"}, "", disturbed=True),
    "pushed_kink": Family({"x": "b - 2*a*abs(x - 0.3) - 3*x + w"}, disturbed=True),
    "pushed_doses": Family({"x": "-a*x + w"}, jump={"x": "x + b"}, disturbed=True),
    "saturated": Family({"x": "y", "y": "max(-c, min(c, -3*a*x - 2*b*y))"}),
    "one_sided_spring": Family({"x": "y", "y": "-3*a*x - 4*c*max(x, 0) - b*y/2"}),
    "drag": Family({"x": "y", "y": "-4*a*x - b*y*abs(y)"}),
    "folded": Family({"x": "a*cos(3*t) - b*abs(x) - c*x"}),
    "limiting": Family({"x": "min(a*y, b) - c*x", "y": "1 - x*y"}, "x y"),
    "van_der_pol": Family({"x": "2*y", "y": "a*(1 - x^2)*y - 2*b*x"}, "x y"),
    "predators": Family({"x": "2*a*x - 2*x*y", "y": "2*x*y - 2*b*y"}, "x y"),
    "pendulum": Family({"x": "y", "y": "-5*a*sin(x) - k*y/2"}, "x k"),
    "duffing": Family({"x": "y", "y": "a*x - 2*x^3 - b*y/2 + c*cos(2*t)"}),
    "brusselator": Family({"x": "a - (2*b + 1)*x + x^2*y", "y": "2*b*x - x^2*y"}),
    "toggle": Family({"x": "2*a/(1 + y^4) - x", "y": "2*b/(1 + x^4) - c*y"}, "x y"),
    "enzyme": Family({"x": "c/3 - 2*a*x/(b + x)", "y": "2*a*x/(b + x) - k*y"}, "x k"),
    "epidemic": Family({"x": "-3*k*x*y", "y": "3*k*x*y - b*y"}, "k"),
    "ring": Family({"x": "3*a/(1 + z^2) - x", "y": "3*b/(1 + x^2) - y", "z": "3*c/(1 + y^2) - z"}),
    "tanks": Family({"x": "c - a*sqrt(x)", "y": "a*sqrt(x) - b*y^1.5"}),
    "dry_tank": Family({"x": "c/20 + w - 2*a*sqrt(max(x, 0))"}, disturbed=True),
    "channel": Family({"x": "2*y", "y": "1 - 2*a*(x - 0.6)/(1 - exp(3 - 5*x)) - b*x - c*y/2"}),
    "stepped_spring": Family({"x": "y", "y": "u - 4*a*x - b*y"}, "x y", jump={"y": "y - c"}, switched=True),
    "neurons": Family({"x": "-x + 2*a*tanh(2*y)", "y": "-y - 2*b*atan(2*x)"}),
    "reactor": Family({"x": "a*exp(-y) - x", "y": "b*log(1 + x^2) - c*tan(y/4)"}, "x y"),
    "point": Family({"x": "y + cos(x)", "y": "-4*a*sin(x) - b*y + c*sin(3*t)"}, ""),
    "doses": Family({"x": "-2*a*x", "y": "2*a*x - k*y"}, "x k", jump={"x": "x + b"}),
    "resets": Family({"x": "y", "y": "-3*a*sin(x)"}, jump={"x": "b*y/2", "y": "x^2/2 - c"}),
    "sampled": Family({"x": "y", "y": "z - y", "z": "0"}, jump={"z": "-2*a*tanh(x + b*y)"}, periodic=True),
    "harvest": Family({"x": "2*a*x*(1 - x/2)"}, jump={"x": "max(0.8*x, x - b/3)"}, periodic=True),
    "induced": Family({"x": "2*a*u - b*x", "y": "2*x^2/(c + x^2) - y"}, switched=True),
    "gated": Family({"x": "where(t - 0.73, a, -b)*y - x", "y": "c/where(1.31 - t, 1, 0.4) - x*y - y"}),
    "binding": Family({"x": "b*y - 3*a*x^2", "y": "3*a*x^2 - b*y"}, "x y"),
    "spring": Family({"x": "y", "y": "-4*a*x - b*y"}, "x y"),
    "decay": Family({"x": "-k*x"}, "x k", {"x": "x*exp(-k*t)"}),
    "logistic": Family({"x": "k*x*(2*a - x)"}, "x k", {"x": "2*a/(1 + (2*a/x - 1)*exp(-2*a*k*t))"}),
    "cubic": Family({"x": "-a*x^3"}, "x", {"x": "x/sqrt(1 + 2*a*t*x^2)"}),
    "seasons": Family({"x": "a*x*cos(4*b*t)"}, "x", {"x": "x*exp(a*sin(4*b*t)/(4*b))"}),
    "rotation": Family(
        {"x": "3*k*y", "y": "-3*k*x"},
        "x k",
        {"x": "x*cos(3*k*t) + y*sin(3*k*t)", "y": "y*cos(3*k*t) - x*sin(3*k*t)"},
    ),
}
_QUANTITIES = ["{0}"] * 8 + ["{0} - {1}/2", "{0}*{1}", "{0}^2 + {1}^2", "abs({0} - 0.6)", "sin(2*{0})"]


class Node(NamedTuple):
    """A formula. A comparison (`op` is "<=", ">" and so on) sets `quantity` against `level`."""

    op: str
    operands: tuple["Node", ...] = ()
    window: tuple[int, int] | None = None
    quantity: str = ""
    level: float = 0.0

    def __str__(self) -> str:
        if not self.operands:
            return f"{self.quantity} {self.op} {self.level!r}"
        word = self.op + (f"[{self.window[0] / 10},{self.window[1] / 10}]" if self.window else "")
        parts = [f"({operand})" for operand in self.operands]
        return f"{word} {parts[0]}" if len(parts) == 1 else f" {word} ".join(parts)

    def comparisons(self) -> list["Node"]:
        return [leaf for part in self.operands for leaf in part.comparisons()] if self.operands else [self]

    def raised(self, amount: float) -> "Node":
        """The formula whose robustness on every run is higher by `amount`, to nine decimals."""
        if not self.operands:
            return self._replace(level=round(float(self.level + (amount if "<" in self.op else -amount)), 9))
        signs = [-1 if self.op in ("not", "->") else 1, 1]
        return self._replace(operands=tuple(p.raised(s * amount) for p, s in zip(self.operands, signs)))  # noqa: B905


@dataclass(frozen=True)
class Case:
    """`values` has a number or a range for each start and constant. Jumps and switches come at `instants`."""

    family: Family
    values: dict[str, Any]
    instants: list[int]
    push: tuple[float, float]
    hold: bool
    formula: Node = Node("")  # noqa: RUF009

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {key: value for key, value in self.values.items() if isinstance(value, tuple)}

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
        if family.switched:
            sections["inputs"] = {"u": {"times": [0, *times], "values": [0, 1, 0, 1]}}
        if family.disturbed:
            sections["disturbances"] = {"w": list(map(str, self.push))}
        return sections


def draw_system(family: Family, rng: np.random.Generator) -> Case:
    values: dict[str, Any] = {key: round(rng.uniform(0.55, 1.45), 3) for key in "abck"}
    values |= {key: round(rng.uniform(0.3, 1.2), 3) for key in family.dynamics}
    for key in family.ranges.split():
        values[key] = values[key], round(values[key] + 10 ** rng.uniform(-2, -0.5), 3)
    instants = sorted(rng.choice(np.arange(1, 25), 3, replace=False).tolist())
    if family.periodic:
        instants = list(range(0, END + 1, int(rng.integers(2, 6))))
    push = -round(rng.uniform(0.01, 0.2), 3), round(rng.uniform(0.01, 0.2), 3)
    return Case(family, values, instants, push, bool(rng.random() < 0.15))


def with_formula(case: Case, level_of: Any, rng: np.random.Generator) -> Case:
    """Add up to three nested temporal operators. `level_of(quantity)` is a value that the quantity takes."""
    states = list(case.family.dynamics)

    def comparison() -> Node:
        extra = ["{0} - at({0}, 0.5)"] + ["rate({0})"] * (not case.family.disturbed and not case.hold)
        quantity = rng.choice(_QUANTITIES + extra).format(*rng.permutation(states * 2))
        return Node(str(rng.choice(["<=", ">=", "<", ">"])), quantity=quantity, level=level_of(quantity))

    def formula(size: int, depth: int, latest: int) -> Node:
        """One that is read at times up to `latest`."""
        if size <= 0:
            return comparison()
        temporal = ["always", "eventually"] * 2 + ["until"] * 2
        ops = temporal * (depth < 3) + ["and", "or", "->", "not"] * (depth > 0 or size > 2)
        op, window = str(rng.choice(ops)), None
        if op in temporal:
            depth += 1
            if latest < HORIZON and rng.random() < 0.25:
                latest = HORIZON
            else:
                window = tuple(sorted((int(rng.integers(0, 7) * rng.integers(2)), int(rng.integers(1, 11)))))
                latest += window[1]
        first = int(rng.integers(size))
        sizes = [size - 1] if op in ("always", "eventually", "not") else [first, size - 1 - first]
        return Node(op, tuple(formula(part, depth, latest) for part in sizes), window)

    return replace(case, formula=formula(int(rng.integers(1, 6)), 0, 0))
