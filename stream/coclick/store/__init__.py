"""Persistent state: tables built on a few primitives that Redis and memory both provide."""
