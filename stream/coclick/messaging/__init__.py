"""The `Log` protocol for topics and consumer groups, with Kafka and in-memory backends."""
