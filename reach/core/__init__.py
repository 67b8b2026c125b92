"""The trusted core of `reach`: every line here carries a proof.

Step lengths, trial boxes and degrees come from `reach.control`, and may be any guess. They change how tight
an enclosure is, never whether it holds.
"""
