"""Steps environments, checks what they return, and survives their faults."""
