"""Random systems that switch on their state, with guards that runs graze and guards that are met together."""

from fractions import Fraction

import numpy as np

from reach import Ensemble, Event, Mode, Run, Steps, System
from reach.simulation.accurate import simulate

HORIZON = 4


def random_ensemble(seed):
    rng = np.random.default_rng(seed)

    def number(lo, hi):
        return f"({rng.uniform(lo, hi):.2f})"

    def pick(*options):
        return options[rng.integers(len(options))]

    def force():
        smooth = f"-{number(0.5, 3)}*x - {number(0, 0.3)}*v + " + pick("0", "k", "sin(t)/2", "-x^3/4", "z/4")
        switch = pick(
            *["0"] * 5,
            f"-{number(0.1, 0.6)}*sign(v)",
            f"where(x - {number(-0.5, 0.5)}, {number(-1, 0)}, {number(0, 1)})",
            f"where(x + v, -{number(1, 3)}, {number(1, 3)})",
            f"where(t - 2*k, {number(-1, 1)}, 0)",
            "-floor(2*x)/4",
            "u",
            "d",
        )
        return f"{smooth} + {switch}"

    width = pick(0, 0.002, 0.02, 0.1)
    x, v = (Fraction(f"{rng.uniform(-1.5, 1.5):.2f}") for _ in "xv")
    initial = {"x": (x, x + Fraction(str(width))), "v": pick(v, v, 0), "z": 0, "n": 0}
    constants = {"k": (Fraction(1, 2), Fraction(1, 2) + Fraction(str(pick(0, width))))}
    modes = {"a": Mode({"v": force(), "z": "1"}), "b": Mode({"v": force(), "z": pick("0", "-z", "x")})}
    others = {"inputs": {"u": Steps([0, 1, 2.5], [0, 0.5, -0.25])}, "disturbances": {"d": (-0.01, 0.01)}}

    def ensemble(events):
        system = System({"x": "v", "n": 0}, events=events, modes=modes, start_mode="a", **others)
        return Ensemble(system, initial, constants)

    free = simulate(ensemble([]), np.linspace(0, HORIZON, 400))
    peak, level = f"{free['x'].max():.4f}", number(-1, 1)
    order = pick(">=", ">")

    def guard():
        return pick(
            f"x {order} {peak}",
            f"x >= {level}",
            f"x > {level}",
            f"2*x < 2*{level}",
            f"x >= {level} and v >= {number(-1, 1)}",
            f"abs(x) >= {number(0.5, 1.5)} or z >= {number(1, 3)}",
            f"x^2 + v^2 {order} {number(0.5, 3)}",
            f"not x*v <= {number(-0.5, 0.5)}",
            "v <= 0",
            "z >= 1",
            "n >= 2",
            "t >= 1 and x <= 0",
        )

    def event():
        reset = pick(
            {"n": "n + 1"},
            {"n": "n + 1"},
            {"z": "0"},
            {"v": "-0.9*v - 0.01"},
            {"x": "x - 0.5", "n": "n + 1"},
            {"z": "where(v, z + 1, x)"},
            {"v": "v + x*z/4"},
        )
        timing = pick(*[{"when": guard()}] * 6, {"every": 1}, {"at": ["3*k"]}, {"every": "k + 1"})
        modal = pick({}, {}, {"from_": "a", "to": "b"}, {"from_": "b", "to": "a"}, {"to": "b"})
        return Event(reset, **timing, **modal)

    return ensemble([event() for _ in range(rng.integers(1, 5))])


def random_runs(ensemble, seed, count=6):
    """Two corners, and runs from inside."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        shares = [Fraction(i if i < 2 else rng.random()) for _ in ensemble.ranges]
        ranges = zip(ensemble.ranges.items(), shares, strict=True)
        values = {key: span.lo + share * (span.hi - span.lo) for (key, span), share in ranges}
        spans = ensemble.system.disturbances.items()
        yield Run(
            values, {k: Steps([0, 1.3, 2.1], [span[j] for j in rng.integers(2, size=3)]) for k, span in spans}
        )
