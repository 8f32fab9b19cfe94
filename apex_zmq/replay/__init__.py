"""The prioritized table and its flow control. NumPy only; frames stay compressed."""
