"""Output files: results as flat tables, and the verdict file."""
