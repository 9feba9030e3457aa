"""The retag worker: consumes invalidations and publishes results.

Each replica owns the videos of its partitions of the `touched` topic.
"""
