"""The ingest, learn and retag workers, the embedded pipeline, the web server and the CLI."""
