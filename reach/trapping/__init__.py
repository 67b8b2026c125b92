"""Regions that no run leaves, found without taking a step."""
