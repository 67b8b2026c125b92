"""The kinds of systems in the soundness campaign. Nothing here uses the packages under test.

a, b and c are random coefficients, and `ranges` names the states and constants that are uncertain.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

# A controller of x and y: each neuron's two weights, its bias, and its weight in the output.
NEURONS = [
    (1.5, 0.75, 0.25, -1.25),
    (-1.0, -1.25, 0.5, 1.0),
    (0.5, -0.5, -0.25, -0.75),
    (-2.0, 0.25, 0.0, 0.5),
]


class Guard(NamedTuple):
    """An event on the state. It leaves its mode, or makes its own condition false."""

    when: str
    source: str | None = None
    target: str | None = None
    reset: dict[str, str] = {}  # noqa: RUF012


@dataclass(frozen=True, eq=False)
class Family:
    """`solution` is a closed form, in which a state's name means its start. w disturbs, u is an input.

    Runs start in the first of the `modes`. Where the dynamics hold a `sign` or a `where` on a state, the
    modes and guards spell out Filippov's runs for the reference alone. An `endless` family forgets its start
    at a rate of at least 2, so that ten units of time show what holds for ever.
    """

    dynamics: dict[str, str]
    ranges: str = "x"
    solution: dict[str, str] | None = None
    jump: dict[str, str] = field(default_factory=dict)
    periodic: bool = False
    disturbed: bool = False
    switched: bool = False
    modes: dict[str, dict[str, str]] = field(default_factory=dict)
    guards: tuple[Guard, ...] = ()
    filippov: bool = False
    endless: bool = False
    activation: str | None = None  # of the sampled network that sets z


def _controlled(dynamics: dict[str, str], activation: str) -> Family:
    neuron = {"tanh": "tanh({})", "relu": "max({}, 0)"}[activation]
    output = " + ".join(f"{out}*" + neuron.format(f"{p}*x + {q}*y + {bias}") for p, q, bias, out in NEURONS)
    return Family(dynamics | {"z": "0"}, jump={"z": output}, periodic=True, activation=activation)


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
    "channel": Family({"x": "2*y", "y": "1 - 0.4*a*(5*x - 3)/(1 - exp(3 - 5*x)) - b*x - c*y/2"}),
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
    "tanh_controller": _controlled({"x": "y", "y": "a*sin(x) - b*y + 2*z"}, "tanh"),
    "relu_controller": _controlled({"x": "y", "y": "z - a*x - b*y"}, "relu"),
    "thermostat": Family(
        {"x": "-b*x"},
        modes={"heating": {"x": "2.5*a - b*x"}, "idle": {}},
        guards=(Guard("x >= 1", "heating", "idle"), Guard("x <= 0.5", "idle", "heating")),
    ),
    "ball": Family(
        {"x": "y", "y": "-2*a"}, guards=(Guard("x <= 0 and y < 0", reset={"y": "-(0.8 + b/10)*y"}),)
    ),
    "firing": Family({"x": "1 + a - k*x/2"}, "k", guards=(Guard("x >= 1.3", reset={"x": "c/3"}),)),
    # The threshold lies among the peaks, so that only some runs may meet it.
    "fuse": Family(
        {"x": "y", "y": "-4*a*x"},
        modes={"whole": {}, "blown": {"y": "-4*a*x - 2*b*y"}},
        guards=(Guard("x <= -peak", "whole", "blown", {"y": "y + c/4"}),),
    ),
    "relay": Family(
        {"x": "-a*sign(x - 0.2) + b*t/4", "y": "x - c*y"},
        modes={"above": {"x": "-a + b*t/4"}, "sliding": {"x": "0"}, "released": {"x": "-a + b*t/4"}},
        guards=(Guard("x <= 0.2", "above", "sliding"), Guard("b*t/4 >= a", "sliding", "released")),
        filippov=True,
    ),
    "friction": Family(
        {"x": "y", "y": "-3*a*x - c*sign(y)/2"},
        modes={
            "forth": {"y": "-3*a*x - c/2"},
            "back": {"y": "-3*a*x + c/2"},
            "stuck": {"x": "0", "y": "0"},
        },
        guards=(
            Guard("y <= 0 and 3*a*x >= c/2", "forth", "back", {"y": "0"}),
            Guard("y >= 0 and -3*a*x >= c/2", "back", "forth", {"y": "0"}),
            Guard("y <= 0 and -3*a*x <= c/2", "forth", "stuck", {"y": "0"}),
            Guard("y >= 0 and 3*a*x <= c/2", "back", "stuck", {"y": "0"}),
        ),
        filippov=True,
    ),
    "settling": Family({"x": "3*y - 3*a*x - x", "y": "2*b - 3*y - 2*c*x^3"}, endless=True),
    "pushed_for_ever": Family({"x": "2*b - 2*x - a*x^3 + w"}, disturbed=True, endless=True),
    "dosed_for_ever": Family({"x": "-4*k*x"}, "x k", jump={"x": "x + b/2"}, periodic=True, endless=True),
}
