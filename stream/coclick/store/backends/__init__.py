"""Implementations of `Store`: Redis and in-memory."""
