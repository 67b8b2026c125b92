"""Problem files, parameter files and tables: reading, checking and writing them."""

RESULT_FORMAT = 1
