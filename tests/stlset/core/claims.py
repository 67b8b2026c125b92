"""Small claims, written as text."""

from decimal import Decimal
from fractions import Fraction

from reach import Ensemble, System
from stlset import Claim, parse


def decimal(value):
    """Floats as the decimals that they are written as."""
    if isinstance(value, tuple):
        return tuple(map(decimal, value))
    return Decimal(repr(value)) if isinstance(value, float) else value


def claim(spec, dynamics, initial, horizon=1, constants=None, hold=False, scenario=None, start=0, **sections):
    initial, constants = (
        {key: decimal(x) for key, x in table.items()} for table in (initial, constants or {})
    )
    ensemble = Ensemble(System(dynamics, **sections), initial, constants, start)
    named = spec if isinstance(spec, dict) else {"spec": spec}
    requirements = {key: parse(text) for key, text in named.items()}
    return Claim(ensemble, requirements, Fraction(decimal(horizon)), hold, scenario)


def line(rate=0, slope=0, square=0):
    """One shape of model, so that one compiled program serves most tests."""
    return {"x": f"{rate} + {slope}*x + {square}*x^2"}
