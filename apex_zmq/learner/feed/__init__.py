"""Brings batches from the replay to the learner's device."""
