"""How an actor, replay, learner or evaluator finds its run and the other processes in it."""
