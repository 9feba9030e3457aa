"""The learn worker: trains on triplets and stores versioned models.

The triplets topic has one partition, so the consumer group elects a single active learner.
"""
