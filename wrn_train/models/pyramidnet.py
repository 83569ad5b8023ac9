"""Han, Kim and Kim, Deep Pyramidal Residual Networks (2017). The widths are `pyramidnet_widths` in widths.py."""

from typing import NamedTuple

from wrn_train.config.network import ModelSettings
from wrn_train.models.units import Unit, ZeroPadShortcut, bn_relu, conv_stack, projection
from wrn_train.models.widths import Width


class UnitKind(NamedTuple):
    """How a unit differs from BN, conv, BN, ReLU, conv."""

    first_relu: bool
    last_bn: bool


class ShortcutKind(NamedTuple):
    """Which units have a 1x1 conv as their shortcut. The others pad with zeros."""

    projects_ordinary: bool
    projects_downsampling: bool


# Table 3
UNITS = {
    "a": UnitKind(first_relu=True, last_bn=False),
    "b": UnitKind(first_relu=False, last_bn=False),
    "c": UnitKind(first_relu=True, last_bn=True),
    "d": UnitKind(first_relu=False, last_bn=True),
}
# Table 2
SHORTCUTS = {
    "a": ShortcutKind(projects_ordinary=False, projects_downsampling=True),
    "b": ShortcutKind(projects_ordinary=True, projects_downsampling=False),
    "c": ShortcutKind(projects_ordinary=True, projects_downsampling=True),
    "d": ShortcutKind(projects_ordinary=False, projects_downsampling=False),
}


class PyramidBlock(Unit):
    """The paper's choice, (d) in both tables, is BN, conv, BN, ReLU, conv, BN beside a zero-padded identity."""

    def __init__(self, model: ModelSettings, inputs: int, width: Width, stride: int) -> None:
        super().__init__(model, inputs, stride)
        unit, shortcut = UNITS[model.unit], SHORTCUTS[model.shortcut]
        self.entry = bn_relu(inputs, relu=unit.first_relu)
        self.branch = conv_stack(model, inputs, width, stride, last_bn=unit.last_bn)
        projects = shortcut.projects_downsampling if stride > 1 else shortcut.projects_ordinary
        if projects:
            self.shortcut = projection(inputs, width.outputs, stride)
        else:
            self.shortcut = ZeroPadShortcut(width.outputs - inputs, stride)
