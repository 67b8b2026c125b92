"""Unproved runs: accurate ones, singly or in batches, and runs on a grid that JAX can differentiate."""
