"""Step-size control: guesses at each step's length, trial box and degrees. Nothing here needs to be right.

It may read anything of `reach.core`, and writes only what a check takes as its proposal.
"""
