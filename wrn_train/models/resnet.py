"""The baselines of He et al. (2016): ResNet, which is also WRN on ImageNet, and pre-activation ResNet."""

from torch import nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.pyramidnet import UNITS
from wrn_train.models.units import Unit, ZeroPadShortcut, bn_relu, conv_stack, projection
from wrn_train.models.widths import Width


class ResNetBlock(Unit):
    """conv, BN, ReLU, conv, BN, and a ReLU after the sum."""

    def __init__(self, model: ModelSettings, inputs: int, width: Width, stride: int) -> None:
        super().__init__(model, inputs, stride)
        self.branch = conv_stack(model, inputs, width, stride, last_bn=True)
        if model.downsample != "projection":
            # On CIFAR, He et al. take every second pixel, and Huang et al. their mean. Both append zero channels.
            self.shortcut = ZeroPadShortcut(width.outputs - inputs, stride, pool=model.downsample == "pool")
        elif stride > 1 or inputs != width.outputs:
            self.shortcut = projection(inputs, width.outputs, stride, bn=True)
        self.exit = nn.ReLU(inplace=True)


class PreActivationBlock(Unit):
    """BN, ReLU, conv, BN, ReLU, conv, or another unit of PyramidNet's Table 3."""

    def __init__(self, model: ModelSettings, inputs: int, width: Width, stride: int) -> None:
        super().__init__(model, inputs, stride)
        unit = UNITS[model.unit]
        self.entry = bn_relu(inputs, relu=unit.first_relu)
        self.branch = conv_stack(model, inputs, width, stride, last_bn=unit.last_bn)
        if stride > 1 or inputs != width.outputs:
            self.shortcut = projection(inputs, width.outputs, stride)
            self.shortcut_after_entry = True
