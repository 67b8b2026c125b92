"""Answers for people: a short text, figures, and a self-contained page.

Each `plot_` function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

from reach.lazy import exports

# Printing a verdict must not wait for matplotlib.
__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "synth.report.figures": (
            "plot_margins plot_modes plot_robustness plot_runs plot_trace plot_training plot_truth"
        ),
        "synth.report.graph": "plot_graph",
        "synth.report.overview": "fragment",
        "synth.report.pages": "page",
        "synth.report.region": "plot_influence plot_region",
        "synth.report.text": "summary",
    },
)
