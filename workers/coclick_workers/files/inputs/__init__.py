"""Event sources built from input files and in-memory tables."""
