"""The actor, replay, learner and evaluator without sockets. Roles and `--serial` wire these."""
