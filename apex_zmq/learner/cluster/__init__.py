"""What the learner does through Redis: claim the run, publish weights and number the actors."""
