"""The trusted core of `reach`: every line here carries a proof, and nothing outside it does.

Settings and step sizes may be any guess. They change how tight an enclosure is, never whether it holds.
"""
