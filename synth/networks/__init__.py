"""Find a regulatory network and its rates, and prove them."""

from synth.answers.discovery import Discovery
from synth.networks.discovery import discover
from synth.networks.edges import EDGE_TYPES, EdgeType

__all__ = ["EDGE_TYPES", "Discovery", "EdgeType", "discover"]
