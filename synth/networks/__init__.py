"""Find a regulatory network and its rates, and prove them."""

from synth.networks.discovery import discover
from synth.networks.edges import EDGE_TYPES, EdgeType
from synth.networks.result import Discovery

__all__ = ["EDGE_TYPES", "Discovery", "EdgeType", "discover"]
