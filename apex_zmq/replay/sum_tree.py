"""A sum tree that works on whole batches."""

import numpy as np

# Wide nodes mean few levels, and NumPy's cost is mostly in the number of calls.
_BITS = 4
_WIDTH = 1 << _BITS


class SumTree:
    """Non-negative weights in slots. Sums are recomputed, never adjusted, so they cannot drift."""

    def __init__(self, slots: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each [nodes, _WIDTH]
        while not self._levels or slots > 1:
            slots = -(-slots // _WIDTH)
            self._levels.append(np.zeros((slots, _WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, slots: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[slots]

    def set(self, slots: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[slots] = weights
            slots = slots >> _BITS
            if len(slots) > len(level):
                slots = np.arange(len(level))
            weights = level.take(slots, axis=0).sum(axis=1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Returns, for each target in [0, total], the slot whose share of the running
        sum holds it.
        """
        batch = np.arange(len(targets))
        nodes = np.zeros(len(targets), np.int64)
        running = np.zeros((len(targets), _WIDTH + 1))
        for level in reversed(self._levels):
            np.cumsum(level.take(nodes, axis=0), axis=1, out=running[:, 1:])
            # Rounding can leave a target at its node's total, past the last child that has weight.
            targets = np.minimum(targets, np.nextafter(running[:, -1], 0))
            child = (running[:, 1:] > targets[:, None]).argmax(axis=1)
            targets = targets - running[batch, child]
            nodes = (nodes << _BITS) + child
        return nodes
