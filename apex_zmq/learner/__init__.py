"""The learner: it trains on the replay's batches, and publishes parameters."""
