"""Enclose runs that switch on their state: from location to location, along every fate that some run may have."""
