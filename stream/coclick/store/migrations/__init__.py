"""Migrations from earlier storage formats."""
