"""Answers for people: a short text, figures, and a self-contained page."""
