"""The trusted core of `stlset`: with `reach.core`, all that turns a claim and a plan into a verdict."""
