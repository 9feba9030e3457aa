"""Prioritize suggestions for editors, and estimate precision from their verdicts. No I/O."""
