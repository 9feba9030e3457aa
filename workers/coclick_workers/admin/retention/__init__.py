"""Delete expired data, and personal data on request."""
