"""Runs on a fixed grid, in JAX, for the gradients of training."""
