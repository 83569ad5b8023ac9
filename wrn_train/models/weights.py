"""Starting a network from weights that were trained elsewhere."""

from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from wrn_train.errors import UserError, first_line
from wrn_train.models.network import Network


def read_weight_file(path: Path) -> dict[str, Tensor]:
    content: object
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        reason = first_line(error).partition(". ")[0]
        raise UserError(f"{path} is not a safetensors file or a state dict of plain tensors ({reason}).") from None
    for wrapper in ("state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping) or not all(isinstance(t, Tensor) for t in content.values()):
        raise UserError(f"{path} is not a state dict: it should map names to tensors.")
    return {str(name).removeprefix("module.").removeprefix("_orig_mod."): t for name, t in content.items()}


def torchvision_names(network: Network) -> dict[str, str]:
    """torchvision's name for each tensor of an ImageNet ResNet."""
    places = [
        f"layer{stage}.{index}"
        for stage, count in enumerate(network.settings.units_per_stage, start=1)
        for index in range(count)
    ]
    renames = {"stem.conv.": "conv1.", "stem.bn.": "bn1.", "fc.": "fc."}
    for number, place in enumerate(places):
        renames[f"units.{number}.branch."] = f"{place}."
        renames[f"units.{number}.shortcut.conv."] = f"{place}.downsample.0."
        renames[f"units.{number}.shortcut.bn."] = f"{place}.downsample.1."
    return {
        name: theirs + name.removeprefix(ours)
        for name in network.state_dict()
        for ours, theirs in renames.items()
        if name.startswith(ours)
    }


def start_from(
    network: nn.Module, weights: dict[str, Tensor], origin: str, head: Collection[str], new_head: bool = False
) -> bool:
    """Load `weights`, but for a head that is unwanted or of another size. Returns whether the head is new."""
    own = network.state_dict()
    names = {name: name for name in own}
    if isinstance(network, Network) and network.settings.family == "resnet" and "conv1.weight" in weights:
        names = torchvision_names(network)
    new_head = new_head or any(names[n] not in weights or weights[names[n]].shape != own[n].shape for n in head)

    for name, theirs in names.items():
        if (new_head and name in head) or (name.endswith("num_batches_tracked") and theirs not in weights):
            continue
        if theirs not in weights:
            raise UserError(f"{origin} does not fit this network: it has no tensor {theirs}.")
        if weights[theirs].shape != own[name].shape:
            raise UserError(
                f"{origin} does not fit this network: {theirs} has shape {list(weights[theirs].shape)}, "
                f"where the network needs {list(own[name].shape)}."
            )
        own[name] = weights[theirs]
    used = set(names.values())
    for theirs in weights:
        if theirs not in used:
            raise UserError(f"{origin} does not fit this network, which has no place for {theirs}.")
    network.load_state_dict(own)
    return new_head
