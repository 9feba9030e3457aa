"""Readers and writers of the control, rejects, sent and tags topics."""
