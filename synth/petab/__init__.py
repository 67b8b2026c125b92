"""PEtab problems of format 1: `files` reads the tables, and `lowering` makes sections and a study of them."""

SUFFIXES = ".yaml", ".yml"
