"""Rigorous enclosures of all runs of a nonlinear system, with Taylor models, zonotopes and boxes."""

from reach.lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "reach.arithmetic.interval": "Interval",
        "reach.model.ensemble": "Ensemble Run",
        "reach.errors": "InputError",
        "reach.frontends": "flatten from_jax named trace",
        "reach.pipe": "Flowpipe",
        "reach.search.enclose": "flowpipe",
        "reach.expression.network": "Layer Network",
        "reach.model.events": "Event",
        "reach.model.modes": "Mode",
        "reach.model.state_space": "from_matrices",
        "reach.model.system": "Steps System",
        "reach.sets.taylor_model": "TaylorModel",
        "reach.sets.zonotope": "Zonotope",
    },
)
