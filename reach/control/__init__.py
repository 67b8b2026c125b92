"""Step-size control: guesses at the length, trial box and degrees of each step. Nothing here needs to be right.

It may read anything of `reach.core`, and writes only what a check takes as its proposal.
"""
