"""The Kafka backend. kafka-python's defaults can lose data, so options are set explicitly."""
