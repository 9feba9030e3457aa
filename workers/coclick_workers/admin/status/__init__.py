"""Report a deployment's status and problems."""
