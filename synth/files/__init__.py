"""Problem files, parameter files and tables: reading, checking and writing them."""
