"""What the calls return, and its JSON."""
