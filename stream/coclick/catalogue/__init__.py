"""The in-memory catalogue: videos, the tag vocabulary, and labels with provenance. No I/O."""
