"""Deletion of expired, erased and unreferenced data."""
