"""Recorded traces, which are linear between their samples."""
