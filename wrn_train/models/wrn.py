"""Zagoruyko and Komodakis, Wide Residual Networks (2016). The widths are `wrn_widths` in widths.py."""

from wrn_train.config.network import ModelSettings
from wrn_train.models.units import Unit, bn_relu, conv_stack, projection
from wrn_train.models.widths import Width


class WideBlock(Unit):
    """B(3,3) is BN, ReLU, conv, BN, ReLU, dropout, conv. B(M) has a conv for each kernel size in M."""

    def __init__(self, model: ModelSettings, inputs: int, width: Width, stride: int) -> None:
        super().__init__(model, inputs, stride)
        self.entry = bn_relu(inputs)
        self.branch = conv_stack(model, inputs, width, stride, dropout=model.dropout)
        if stride > 1 or inputs != width.outputs:
            self.shortcut = projection(inputs, width.outputs, stride)
            self.shortcut_after_entry = True  # it takes the output of the first BN and ReLU
