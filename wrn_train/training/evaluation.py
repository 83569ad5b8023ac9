"""Counting errors, and the plain fp32 classifier that gives every reported result."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrn_train.config.settings import Settings
from wrn_train.data.normalize import Normalize
from wrn_train.models.network import Network


def new_tally(device: torch.device) -> Tensor:
    """Sums of images, loss, errors and top-5 errors."""
    return torch.zeros(4, dtype=torch.float64, device=device)


def tally(logits: Tensor, labels: Tensor) -> Tensor:
    logits = logits.float()
    loss = F.cross_entropy(logits, labels, reduction="none")
    sound = logits.isfinite().all(1)
    right = (logits.argmax(1) == labels) & sound
    in_top5 = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1) & sound
    return torch.stack([torch.ones_like(loss), loss, (~right).float(), (~in_top5).float()]).double().sum(1)


def figures(sums: Tensor, prefix: str) -> dict[str, float]:
    images, loss, errors, top5_errors = sums.tolist()
    found = {"loss": round(loss / images, 6), "error": round(100 * errors / images, 4)}
    if prefix == "test":
        found["top5_error"] = round(100 * top5_errors / images, 4)
    return {f"{prefix}_{name}": value for name, value in found.items()}


def evaluation_batch_size(settings: Settings, device: torch.device, crop: int | None = None) -> int:
    """For 32x32 images, 100 stay in a CPU's cache and 500 fill a GPU."""
    area = (crop or settings.data.image_size) ** 2
    if device.type == "cpu":
        return max(4, min(500, 100 * 32 * 32 // area))
    # Without gradients, four micro-batches need less memory than training on one.
    micro_batch = math.ceil(settings.train.batch_size / settings.train.micro_batches)
    return min(500, 4 * micro_batch, max(64, 500 * 32 * 32 // area))


class Classifier(nn.Module):
    """uint8 N x H x W x 3 to logits, in fp32, with nothing padded, compiled or recorded."""

    def __init__(self, network: nn.Module, normalize: Normalize, device: torch.device) -> None:
        super().__init__()
        self.network, self.normalize, self.device = network, normalize, device
        # A user's network may call view(), which fails on channels-last tensors.
        self.layout = torch.channels_last if isinstance(network, Network) else torch.contiguous_format
        self.to(device, memory_format=self.layout).eval()  # type: ignore[call-overload]

    def inputs(self, images: Tensor) -> Tensor:
        return self.normalize(images.to(self.device)).permute(0, 3, 1, 2).contiguous(memory_format=self.layout)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.inputs(images))

    def tally(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        return sum((tally(self(images), labels) for images, labels in batches), new_tally(self.device))
