"""References that share no code with the engine: Python's own reading of a formula, mpmath and SciPy."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
from scipy.integrate import solve_ivp

mp = mpmath.mp.clone()
mp.prec = 240
FUNCTIONS = ("sin", "cos", "tan", "atan", "tanh", "exp", "log", "sqrt", "floor")
_SWITCHES = {"where": lambda c, a, b: a if c >= 0 else b, "sign": lambda a: int(a > 0) - int(a < 0)}


def function(text, library=mp):
    """The formula as a function of keywords. With mpmath, write only decimals that floats hold exactly."""
    code = compile(text.replace("^", "**"), "<formula>", "eval")
    scope = {key: getattr(library, key) for key in FUNCTIONS} | _SWITCHES
    return lambda **values: eval(code, scope, values)


def real(text, **values):
    """The formula's value, or None where it is undefined."""
    try:
        value = mp.mpmathify(function(text)(**{key: mp.mpf(x) for key, x in values.items()}))
    except ZeroDivisionError:
        return None
    return value if isinstance(value, mp.mpf) and mp.isfinite(value) else None


def holds(lo, hi, value):
    """Compared exactly. False for NaN."""
    return float(lo) <= value <= float(hi)


def fractions(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def monomials(point, degree):
    """Their values, by degree and then in the order of a dictionary."""
    groups = (itertools.combinations_with_replacement(point, d) for d in range(degree + 1))
    return np.array([math.prod(factors) for group in groups for factors in group], dtype=object)


def support(generators, directions):
    """How far the columns reach along each direction, exactly."""
    return abs(fractions(directions) @ fractions(generators)).sum(1)


def normals(generators):
    """In the plane, a zonotope holds another if it reaches as far along these."""
    return generators[::-1].T * [1, -1]


def bernstein(points, s):
    n = len(points) - 1
    return sum(math.comb(n, j) * s**j * (1 - s) ** (n - j) * Fraction(p) for j, p in enumerate(points))


def corners(count):
    return list(itertools.product((-1, 1), repeat=count))


def integrated(dynamics, start, times, signals=lambda t: {}, switches=(), jumps=None):
    """One run's states at `times`, after any jump. `signals` are constant between `switches`."""
    rates, jumps = [function(text, math) for text in dynamics.values()], jumps or {}
    state, found = [float(start[key]) for key in dynamics], np.empty((len(times), len(dynamics)))
    stops = sorted({0, times[-1], *(t for t in (*switches, *jumps) if t < times[-1])})
    for now, later in zip(stops, [*stops[1:], None], strict=True):
        given, old = signals(now), dict(zip(dynamics, state, strict=True))
        new = {key: function(text, math)(**old, **given, t=now) for key, text in jumps.get(now, {}).items()}
        state = list((old | new).values())
        if later is None:
            break

        def field(t, values, given=given):
            values = dict(zip(dynamics, values, strict=True))
            return [rate(**values, **given, t=t) for rate in rates]

        run = solve_ivp(field, (now, later), state, "DOP853", rtol=1e-12, atol=1e-13, dense_output=True)
        assert run.success
        if (inside := (times >= now) & (times < later)).any():
            found[inside] = run.sol(times[inside]).T
        state = run.y[:, -1]
    found[-1] = state
    return dict(zip(dynamics, found.T, strict=True))
