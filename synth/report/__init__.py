"""Answers for people: a short text, figures, and a self-contained page.

Each `plot_` function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

from reach.lazy import exports

# Printing a verdict must not wait for matplotlib.
__all__, __getattr__, __dir__ = exports(__name__, __file__)
