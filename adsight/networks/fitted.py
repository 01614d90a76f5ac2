"""Slots for scores that users fit to their own outcomes. `adsight-train fit` fills them in the stored graph."""

import torch
from torch import Tensor, nn

from adsight.ensemble import FITTED_SLOTS


class FittedScores(nn.Module):
    weight: Tensor
    bias: Tensor
    is_rate: Tensor
    """1 where the linear reading is the logarithm of a rate."""
    stretch: Tensor
    shift: Tensor
    """With `stretch`, turns the reading into the prediction and the two ends of its interval."""
    exponent: Tensor
    """The unit, as a power of 2, which lets FP16 hold a rate of one in a million or a revenue of millions."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        sizes = {"weight": embedding_size, "bias": 1, "is_rate": 1, "stretch": 3, "shift": 3, "exponent": 1}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(FITTED_SLOTS, size))

    def forward(self, embedding: Tensor) -> Tensor:
        """(B, slots, 3): the prediction, low and high. An empty slot gives zeros."""
        reading = (embedding @ self.weight.T)[..., None] + self.bias
        reading = reading.lerp(reading.clamp(max=10).exp(), self.is_rate)
        values = (reading * self.stretch + self.shift) * 2**self.exponent
        return values.lerp(values.clamp(max=1), self.is_rate)
