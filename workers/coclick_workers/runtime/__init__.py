"""What worker processes share at run time: the loop, health, metrics, logs and connections."""
