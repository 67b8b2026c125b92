"""Enclose runs that switch on their state, from location to location, along every fate that they may have."""
