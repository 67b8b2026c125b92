"""Learn the parameters of differential equations from temporal logic, and prove them.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from reach.lazy import exports
from synth import answers, report

__all__, __getattr__, __dir__ = exports(__name__, __file__)

answers.VIEWS.update(text=lambda answer: report.summary(answer), html=lambda answer: report.fragment(answer))
