"""Formulas: their syntax, their builders and the recursion that gives them meaning."""

from stlset.logic.build import (
    above,
    all_of,
    always,
    any_of,
    at_least,
    at_most,
    below,
    eventually,
    formula_of,
    historically,
    once,
    since,
    until,
    within,
)

__all__ = [
    "above", "all_of", "always", "any_of", "at_least", "at_most", "below", "eventually", "formula_of",
    "historically", "once", "since", "until", "within",
]  # fmt: skip
