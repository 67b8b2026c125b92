"""SBML and Antimony: reading models, starting a problem from one, and exporting a solved problem."""

from synth.sbml.reader import read_model
from synth.sbml.starter import template
from synth.sbml.writer import export

__all__ = ["export", "read_model", "template"]
