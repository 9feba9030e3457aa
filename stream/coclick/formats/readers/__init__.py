"""Decoders from bytes to rows, one module per format."""
