"""Holdout sets, metrics and baselines, to measure how well a method recovers masked tags."""
