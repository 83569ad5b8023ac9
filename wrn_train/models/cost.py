"""The size of a network, and the work in one image."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.errors import UserError, first_line
from wrn_train.models.create import build
from wrn_train.models.network import Network


@dataclass(frozen=True)
class Cost:
    """What one forward pass over one image takes."""

    parameters: int
    macs: int  # multiply-accumulates of convs and linear layers in one forward pass
    activations: int  # values that those layers put out
    smallest_bn_area: int  # values per channel and image at the BN layer that sees the fewest

    def training_flops(self, images: int) -> int:
        """Backward costs two forward passes, and a MAC is two operations."""
        return 6 * self.macs * images


def measure(network: nn.Module, image_size: int, num_classes: int) -> Cost:
    """This runs the network, which may change its BN statistics."""
    macs, activations, areas = [], [], []

    def count(module: nn.Module, inputs: Any, output: Tensor) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear):
            activations.append(output[0].numel())
            macs.append(activations[-1] * module.weight[0].numel())
        else:
            areas.append(output[0, 0].numel())

    kinds = (nn.Conv2d, nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d)
    hooks = [module.register_forward_hook(count) for module in network.modules() if isinstance(module, kinds)]
    if not list(network.parameters()):
        raise UserError("The network has no parameters to train.")
    images = torch.zeros(2, 3, image_size, image_size, device=next(network.parameters()).device)
    try:
        _check_logits(network.eval(), images, num_classes)
    finally:
        network.train()
        for hook in hooks:
            hook.remove()
    if not isinstance(network, Network):  # some give further outputs in training only
        _check_logits(network, images, num_classes)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Cost(parameters, sum(macs), sum(activations), min(areas, default=0))


@torch.no_grad()
def _check_logits(network: nn.Module, images: Tensor, num_classes: int) -> None:
    try:
        logits = network(images)
    except RuntimeError as error:
        raise UserError(f"The network fails on images of shape {list(images.shape)}: {first_line(error)}") from error
    if not isinstance(logits, Tensor) or logits.shape != (2, num_classes):
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        mode = "training" if network.training else "evaluation"
        raise UserError(f"In {mode}, the network should return logits of shape [2, {num_classes}], not {found}.")


def cost_of(model: ModelSettings, image_size: int, num_classes: int) -> Cost:
    return _cost_of(model.model_dump_json(), image_size, num_classes)


@lru_cache(maxsize=64)
def _cost_of(model_json: str, image_size: int, num_classes: int) -> Cost:
    model = ModelSettings.model_validate_json(model_json)
    # Shapes are enough for the built-in networks; a user's code may not run without real tensors.
    with torch.device("cpu" if model.custom else "meta"):
        network = build(model, num_classes)
    return measure(network, image_size, num_classes)
