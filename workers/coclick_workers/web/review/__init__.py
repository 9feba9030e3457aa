"""Editor review over HTTP: assigning suggestions, and validating and saving verdicts."""
