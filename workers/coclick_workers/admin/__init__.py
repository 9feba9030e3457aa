"""Administrative operations: backfill, status, retention and model pinning."""
