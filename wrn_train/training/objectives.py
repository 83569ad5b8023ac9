"""What training minimises."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from wrn_train.config.settings import Settings
from wrn_train.data.loader import MicroBatch

Objective = Callable[[Tensor, Tensor], Tensor]
"""From logits and labels to a loss per image."""


def build_objective(settings: Settings) -> Objective:
    return partial(F.cross_entropy, reduction="none", label_smoothing=settings.train.label_smoothing)


def against_labels(score: Callable[[Tensor], Tensor], part: MicroBatch) -> Tensor:
    """`score(labels)`. A mixed image has two labels, which count by their shares."""
    own = score(part.labels)
    if part.own_share is None:
        return own
    return torch.lerp(score(part.labels.roll(1)), own, part.own_share.to(own.dtype))
