"""The blend's signals: one module for each kind of evidence, listed in `registry.py`. No I/O."""
