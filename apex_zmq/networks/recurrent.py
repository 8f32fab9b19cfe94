"""An LSTM whose state is zeroed wherever an episode starts."""

import torch
from torch import Tensor, nn

_CLOSED = -1e4  # added to a gate, it makes the sigmoid exactly 0


class Lstm(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(inputs, size)

    def forward(self, features: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [B, T, size] outputs for [B, T, inputs], and the final [B, 2 * size] state.

        The state is zeroed before each time step where `first` [B, T] is true.
        """
        if features.shape[1] > 1:
            return (self.stepwise if features.is_cpu else self.fused)(features, first, state)
        hidden, cell = self.cell(features[:, 0], (state * ~first).chunk(2, dim=1))
        return hidden[:, None], torch.cat([hidden, cell], dim=1)

    def stepwise(self, features: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Runs the LSTM one time step after another, with all inputs projected in one product.

        On a CPU that beats `fused`, which does twice the arithmetic. The batch is the last axis
        here, so that each gate is contiguous.
        """
        own, size, outputs = self.cell, self.cell.hidden_size, []
        is_first = first.T[:, None].to(state.dtype)  # [T, 1, B]
        forgetting = _CLOSED * (torch.arange(4 * size) // size == 1)
        weight = torch.stack([forgetting, own.bias_ih + own.bias_hh], dim=1)
        inputs = torch.cat([features.permute(1, 2, 0), is_first, torch.ones_like(is_first)], dim=1)
        weight = torch.cat([own.weight_ih, weight], dim=1)
        projected = torch.bmm(weight.expand(len(inputs), -1, -1), inputs)  # [T, 4 * size, B]
        keeps = (1 - is_first).expand(-1, size, -1).contiguous()
        hidden, cell = state.T.contiguous().chunk(2)
        for row, keep in zip(projected.unbind(), keeps.unbind(), strict=True):
            gates = torch.addmm(row, own.weight_hh, hidden * keep)
            both, new, leave = gates.split([2 * size, size, size])
            enter, forget = both.sigmoid().chunk(2)
            cell = torch.addcmul(forget * cell, enter, new.tanh())
            outputs.append(hidden := leave.sigmoid() * cell.tanh())
        # Going through a flat view makes the backward pass copy the gradient into this layout.
        stacked = torch.cat(outputs).view(-1).view(len(outputs), size, -1)
        return stacked.permute(2, 0, 1).contiguous(), torch.cat([hidden, cell]).T

    def fused(self, features: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Runs all time steps in one call of torch's LSTM kernel, wherever episodes start.

        That kernel cannot reset its state. So each sequence runs twice: one copy takes its even
        episodes and the other its odd ones. During the other's episode, an extra input closes a
        copy's input and forget gates, which leaves its state at exactly 0 for its next episode.
        """
        own, size = self.cell, self.cell.hidden_size
        is_odd = (first.cumsum(1) % 2 == 1)[..., None]
        is_idle = torch.cat([is_odd, ~is_odd]).to(features.dtype)
        inputs = torch.cat([torch.cat([features] * 2) * (1 - is_idle), is_idle], dim=2)
        closing = _CLOSED * (torch.arange(4 * size, device=state.device) < 2 * size)
        weight = torch.cat([own.weight_ih, closing[:, None]], dim=1)
        weights = _in_one_buffer([weight, own.weight_hh, own.bias_ih, own.bias_hh])
        start = torch.cat([state, torch.zeros_like(state)])[None].chunk(2, dim=2)
        outputs, hidden, cell = torch.lstm(
            inputs,
            [x.contiguous() for x in start],
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
        # The idle copy's outputs are 0, so the sum is the other's.
        state = torch.cat([hidden[0], cell[0]], dim=1)
        return torch.add(*outputs.chunk(2)), torch.add(*state.chunk(2))


def _in_one_buffer(tensors: list[Tensor]) -> list[Tensor]:
    """Returns copies that lie end to end, as cuDNN wants an LSTM's weights."""
    parts = torch.cat([x.flatten() for x in tensors]).split([x.numel() for x in tensors])
    return [part.view(x.shape) for part, x in zip(parts, tensors, strict=True)]
