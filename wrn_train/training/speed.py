"""Which speed features a run uses. None of them changes the maths."""

import copy
import logging

import torch
from torch import nn

from wrn_train.errors import UserError
from wrn_train.models.cost import Cost
from wrn_train.models.narrow_convs import SafeConvs
from wrn_train.runs.folder import Session
from wrn_train.training import compilation
from wrn_train.training.plan import Plan

log = logging.getLogger(__name__)
RESIDENT_SHARE = 0.4  # of the GPU's free memory


class Speed:
    def __init__(self, wanted: dict[str, str], automatic: dict[str, bool]) -> None:
        self.wanted = wanted
        self.on = {name: automatic[name] if value == "auto" else value == "on" for name, value in wanted.items()}

    def give_up(self, feature: str, reason: str) -> None:
        """A feature cannot start. That is an error if it was asked for by name."""
        if self.wanted[feature] == "on":
            raise UserError(f"speed.{feature}=true cannot work here: {reason}")
        if self.on[feature]:
            log.warning(f"Going on without speed.{feature}: {reason}")
        self.on[feature] = False


def check_requests(plan: Plan, device: torch.device, ranks: int) -> None:
    if plan.settings.speed.graph == "on" and (device.type != "cuda" or ranks > 1):
        raise UserError("speed.graph=true cannot work here: graphs need a single CUDA device.")


def choose(
    plan: Plan, network: nn.Module, cost: Cost, device: torch.device, ranks: int, before: Session | None
) -> Speed:
    settings, cuda = plan.settings, device.type == "cuda"
    built_in, small = not settings.model.factory, settings.model.layout == "cifar"
    wanted = settings.speed.model_dump()
    padding = settings.model.family == "pyramidnet"
    padded = padding if wanted["padding"] == "auto" else wanted["padding"] == "on"
    automatic = {
        # A graph would freeze the Python in a user's network.
        "graph": cuda and ranks == 1 and built_in,
        "compile": built_in and compilation.repays(settings.model, cost, plan.images_in_all, device, ranks, padded),
        "padding": padding,
        "channels_last": True,
        "resident": small,
    }
    if before and (before.device, before.ranks) == (device.type, ranks):
        # These change the rounding, and compiled dropout draws other numbers.
        automatic |= {name: before.speed[name] for name in ("compile", "padding", "channels_last")}
    speed = Speed(wanted, automatic)

    if cuda and speed.on["resident"]:
        sizes, free = plan.sizes, torch.cuda.mem_get_info(device)[0]
        needed = (sizes.train + sizes.test + sizes.val) * 3 * settings.data.image_size**2
        if needed > (free if wanted["resident"] == "on" else RESIDENT_SHARE * free):
            speed.give_up("resident", f"the images take {needed / 1e9:.1f} of the {free / 1e9:.1f} GB free.")
    if not built_in and speed.on["channels_last"] and not _takes_channels_last(network, settings.data.image_size):
        speed.give_up("channels_last", "the network fails on it; try flatten() or reshape() in place of view().")
    return speed


def _takes_channels_last(network: nn.Module, size: int) -> bool:
    layout = torch.channels_last
    try:
        trial = copy.deepcopy(network).to(memory_format=layout)  # type: ignore[call-overload]
        with SafeConvs():
            logits = trial(torch.zeros(2, 3, size, size).contiguous(memory_format=layout))
        logits.sum().backward()
    except RuntimeError:
        return False
    return True
