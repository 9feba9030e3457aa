"""Input and output records, their hash keys, and text analysis."""
