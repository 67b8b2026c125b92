"""Trusted: loops that take proposals from `reach.control`, and keep only what `reach.core` has checked."""
