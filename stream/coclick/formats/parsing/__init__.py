"""Conversion of rows to events: field mapping, dialects, envelopes and validation."""
