"""Trusted: bounds on rounding errors, and interval arithmetic."""
