"""The ingest worker: stores input events and produces triplets, invalidations and rejects."""
