"""One call for each command. Each checks its input before it imports JAX."""
