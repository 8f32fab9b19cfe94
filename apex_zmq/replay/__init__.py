"""The replay: it stores the actors' experience, and serves batches of it to the learner."""
