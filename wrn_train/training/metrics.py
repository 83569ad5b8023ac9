"""Loss and errors, summed on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wrn_train.training.ranks import Ranks


class Metrics:
    """`sums` holds the number of images, and their loss, errors and top-5 errors."""

    def __init__(self, device: torch.device) -> None:
        self.sums = torch.zeros(4, dtype=torch.float64, device=device)

    def reset(self) -> None:
        self.sums.zero_()

    def update(self, loss: Tensor, errors: Tensor, top5_errors: Tensor | None = None) -> None:
        """Each has a value per image."""
        per_image = [torch.ones_like(loss), loss, errors]
        if top5_errors is not None:
            per_image.append(top5_errors)
        self.sums[: len(per_image)].add_(torch.stack(per_image).sum(1))

    def update_from_logits(self, logits: Tensor, labels: Tensor) -> None:
        """An image whose logits are not finite counts as wrong."""
        logits = logits.float()
        finite = logits.isfinite().all(1)
        top5 = logits.topk(min(5, logits.shape[1])).indices
        right = finite & (logits.argmax(1) == labels)
        in_top5 = finite & (top5 == labels[:, None]).any(1)
        loss = F.cross_entropy(logits, labels, reduction="none")
        self.update(loss.double(), (~right).double(), (~in_top5).double())

    def figures(self, split: str, ranks: Ranks | None = None) -> dict[str, float]:
        return figures(ranks.all_sum(self.sums) if ranks else self.sums, split)


def figures(sums: Tensor, split: str) -> dict[str, float]:
    """The mean loss and the errors in percent, under their names in metrics.csv."""
    images, loss, errors, top5_errors = sums.tolist()
    found = {f"{split}_loss": round(loss / images, 6), f"{split}_error": round(100 * errors / images, 4)}
    if split == "test":
        found["test_top5_error"] = round(100 * top5_errors / images, 4)
    return found


def top1_errors(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) != labels).to(logits.dtype)
