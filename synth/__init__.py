"""Learn the parameters of differential equations from temporal logic, and prove them.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from reach.lazy import exports
from synth import answers, report

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "reach.errors": "InputError",
        "synth.answers.enclosure": "Enclosure",
        "synth.answers.exploration": "Exploration",
        "synth.answers.result": "Result",
        "synth.calls.exploration": "explore",
        "synth.calls.monitoring": "monitor",
        "synth.calls.searches": "discover solve",
        "synth.calls.simulation": "simulate",
        "synth.calls.verification": "check reach verify",
        "synth.certificates": "certificates",
        "synth.cluster": "cluster",
        "synth.formats.examples": "example",
        "synth.loading": "Problem load",
        "synth.report": "report",
        "synth.sbml": "sbml",
    },
)

answers.VIEWS.update(text=lambda answer: report.summary(answer), html=lambda answer: report.fragment(answer))
