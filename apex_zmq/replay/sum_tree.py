"""A sum tree that works on whole batches."""

import numpy as np

# Wide nodes mean few levels, and NumPy's cost is mostly in the number of calls.
_BITS = 4
_WIDTH = 1 << _BITS


class SumTree:
    """Non-negative weights, by index. Sums are recomputed, never adjusted, so they cannot drift."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each [nodes, _WIDTH]
        while not self._levels or size > 1:
            size = -(-size // _WIDTH)
            self._levels.append(np.zeros((size, _WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, indices: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[indices]

    def sum_before(self, index: int) -> float:
        """Returns the sum of the weights at all indices below `index`."""
        total = 0.0
        for level in self._levels:
            index, child = divmod(index, _WIDTH)
            total += level[index, :child].sum()
        return total

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = weights
            indices = indices >> _BITS
            if len(indices) > len(level):
                indices = np.arange(len(level))
            weights = level.take(indices, axis=0).sum(axis=1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Returns, for each target in [0, total], the index at which the running sum passes it.

        It starts with one binary search in a level of moderate size, which is cheaper than
        descending to that level from the root.
        """
        sizes = [level.size for level in self._levels]
        flat = next((at for at, size in enumerate(sizes) if size <= _WIDTH * len(targets)), -1)
        ends = self._levels[flat].cumsum()
        # Rounding can leave a target at a total, past the last child that has weight.
        targets = np.minimum(targets, np.nextafter(ends[-1], 0))
        nodes = ends.searchsorted(targets, "right")
        if not (below := self._levels[:flat]):
            return nodes
        targets = targets - np.where(nodes > 0, ends[nodes - 1], 0)
        batch, running = np.arange(len(targets)), np.zeros((len(targets), _WIDTH + 1))
        for level in reversed(below):
            np.cumsum(level.take(nodes, axis=0), axis=1, out=running[:, 1:])
            targets = np.minimum(targets, np.nextafter(running[:, -1], 0))
            child = (running[:, 1:] > targets[:, None]).argmax(axis=1)
            targets = targets - running[batch, child]
            nodes = (nodes << _BITS) + child
        return nodes
