"""Domain-independent array structures: ragged arrays, hash tables and sparse matrices."""
