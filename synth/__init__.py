"""Learn the parameters of differential equations from temporal logic, and prove them.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from reach.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "reach.errors": "InputError",
        "synth.certificates": "certificates",
        "synth.enclosure": "Enclosure",
        "synth.files.examples": "example",
        "synth.monitoring": "monitor",
        "synth.problem": "Problem load",
        "synth.report": "report",
        "synth.result": "Result",
        "synth.sbml": "sbml",
        "synth.searches": "discover solve",
        "synth.verification": "check reach simulate verify",
    },
)
