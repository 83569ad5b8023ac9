"""Which speed features a run uses."""

import logging
from dataclasses import dataclass, field

import torch

from wrn_train.errors import UserError
from wrn_train.models.cost import Cost
from wrn_train.runs.plan import Plan
from wrn_train.runs.record import Session
from wrn_train.speed import compilation
from wrn_train.speed.rewrites import REWRITES

log = logging.getLogger(__name__)
RESIDENT_SHARE = 0.4  # of the GPU's free memory


@dataclass
class Features:
    """The `speed.` switches: how they were set, which are on, and what became of the others."""

    wanted: dict[str, str]
    on: dict[str, bool]
    checked: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)

    def refuse_if_named(self, feature: str, reason: str) -> None:
        if self.wanted[feature] == "on":
            raise UserError(f"speed.{feature}=true cannot work here: {reason}")

    def drop(self, feature: str, reason: str) -> None:
        """A feature cannot be used. That is an error if it was asked for by name."""
        self.refuse_if_named(feature, reason)
        log.warning(f"Going on without speed.{feature}: {reason}")
        self.on[feature] = False
        self.dropped[feature] = reason


def needs_ddp(plan: Plan, ranks: int) -> bool:
    """DDP sends gradients during the backward pass, which repays on large images, but no graph can hold it."""
    model = plan.settings.model
    return ranks > 1 and (model.custom or model.layout == "imagenet")


def check_requests(plan: Plan, device: torch.device, ranks: int) -> None:
    if plan.settings.speed.graph != "on":
        return
    if device.type != "cuda":
        raise UserError("speed.graph=true cannot work here: graphs need a CUDA device.")
    if needs_ddp(plan, ranks):
        raise UserError("speed.graph=true cannot work here: on several devices, this network trains under DDP.")


def choose(
    plan: Plan, cost: Cost, device: torch.device, precision: str, ranks: int, before: Session | None
) -> Features:
    model, ddp = plan.settings.model, needs_ddp(plan, ranks)
    wanted = plan.settings.speed.model_dump(exclude={"check"})
    automatic = {name: rewrite.suits(model, device, precision) for name, rewrite in REWRITES.items()}
    padded = automatic["padding"] and wanted["padding"] != "off"
    images = plan.images_in_all / ranks
    automatic["compile"] = not model.custom and compilation.repays(model, cost, images, device, ddp, padded)
    if before and (before.device, before.ranks) == (device.type, ranks):
        # These change the rounding, and compiled dropout draws other numbers.
        automatic = {name: before.speed.get(name, False) for name in automatic}
    # A graph would freeze the Python in a user's network.
    automatic["graph"] = device.type == "cuda" and not ddp and not model.custom
    automatic["resident"] = model.layout == "cifar"
    on = {name: automatic[name] if switch == "auto" else switch == "on" for name, switch in wanted.items()}
    features = Features(wanted, on)

    if plan.capture_failure and on["graph"]:
        features.drop("graph", plan.capture_failure)
    if device.type == "cuda" and on["resident"]:
        sizes, free = plan.sizes, torch.cuda.mem_get_info(device)[0]
        needed = (sizes.train + sizes.test + sizes.val) * 3 * plan.settings.data.image_size**2
        if needed > (free if wanted["resident"] == "on" else RESIDENT_SHARE * free):
            features.drop("resident", f"the images take {needed / 1e9:.1f} of the {free / 1e9:.1f} GB free.")
    return features
