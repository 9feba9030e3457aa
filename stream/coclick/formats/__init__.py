"""File and record formats.

Imports run one way: `readers` (bytes to rows), then `parsing` (rows to events), then `writers`.
"""
