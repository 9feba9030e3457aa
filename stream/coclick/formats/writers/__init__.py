"""Encoders for output files, result records and JSON Schemas."""
