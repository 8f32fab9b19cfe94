"""The recurrent core."""

import torch
from torch import Tensor, nn


class Lstm(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(inputs, size)

    def forward(self, features: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[B, T, inputs] -> [B, T, size], and the [B, 2 * size] state after the last row.

        The state is zeroed before each row where `first` [B, T] is true.
        """
        hidden, cell = state.chunk(2, dim=1)
        outputs = []
        for row, keep in zip(features.unbind(1), (~first)[..., None].unbind(1), strict=True):
            hidden, cell = self.cell(row, (hidden * keep, cell * keep))
            outputs.append(hidden)
        return torch.stack(outputs, dim=1), torch.cat([hidden, cell], dim=1)
