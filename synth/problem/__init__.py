"""A problem and its scenarios as data, lowered to the claims of training and proofs. It reads no file."""
