"""`coclick evaluate`: hold out tags, run every method, and report the metrics."""
