"""Fit parameters to measurements, on adaptive runs and without JAX.

`runs` and `predictions` simulate, `misfit` scores, `descent` finds the nearest optimum, `multistart` the best
of many, and `requirements` the best that can be proved.
"""
