"""Fit and validate the models that `coclick.tagging` applies. No I/O."""
