"""The HTTP API and the web page that uses it."""
