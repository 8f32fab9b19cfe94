"""What each system's script shares. It is run in that system's own environment.

Arguments: the task, the seconds to train for, a seed, and any of the system's own settings.
"""

import json
import sys
import time

SOLVED = 450  # as the mean of CartPole's latest 100 training episodes


class Marks:
    def __init__(self):
        self.task, seconds, seed, *self.settings = sys.argv[1:]
        self.seconds, self.seed, self.marks = float(seconds), int(seed), []

    def note(self, steps, returns):
        """Call it once training has begun. Returns whether to go on."""
        score = sum(returns[-100:]) / 100 if len(returns) >= 100 else 0
        self.marks.append((time.time(), int(steps), float(score)))
        is_solved = self.task == "solve" and score >= SOLVED
        return not is_solved and time.time() - self.marks[0][0] < self.seconds

    def hand_in(self):
        print("\nMARKS", json.dumps(self.marks), flush=True)
