"""Send files to the input topics, with deduplication against earlier files."""
