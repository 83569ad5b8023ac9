"""The network, the data and the engine of a run, put together."""

import copy
import logging
from pathlib import Path

import torch
from torch import nn

from wrn_train.config.own_code import source_digest
from wrn_train.data import sources
from wrn_train.data.augment import Augment
from wrn_train.data.feed import Feed
from wrn_train.data.images import short_side_for
from wrn_train.data.normalize import Normalize
from wrn_train.data.pixels import all_as_pixels
from wrn_train.data.shards import Shards, batch_sizes
from wrn_train.data.splits import Dataset
from wrn_train.data.workers import Workers
from wrn_train.errors import UserError
from wrn_train.models import custom
from wrn_train.models.cost import Cost
from wrn_train.models.create import build, head_names
from wrn_train.models.weights import read_weight_file, start_from
from wrn_train.runs.checkpoint import Tensors, read_weights
from wrn_train.runs.folder import RunFolder
from wrn_train.training.engine import Engine
from wrn_train.training.evaluation import evaluation_batch_size
from wrn_train.training.plan import Plan, weights_digest
from wrn_train.training.ranks import Ranks
from wrn_train.training.speed import Speed
from wrn_train.training.step import Step

log = logging.getLogger(__name__)


def new_network(plan: Plan) -> nn.Module:
    settings = plan.settings
    if settings.model.factory and source_digest(settings.model.factory) != plan.identity["model.source"]:
        raise UserError(f"The code of {settings.model.factory} has changed since this run was planned or started.")
    torch.manual_seed(settings.seed)
    if settings.model.factory:
        custom.seed_other_generators(settings.seed)
    return build(settings.model, plan.sizes.classes, settings.init)


def check_batch_norm(plan: Plan, shards: Shards, cost: Cost) -> None:
    if cost.smallest_bn_area == 1 and any(1 in shards.all_parts(total) for total in set(plan.batch_sizes)):
        raise UserError(
            "A batch or its share on one device would hold a single image, which leaves a BN layer one value "
            "per channel. Set train.drop_last=true, or change train.batch_size or data.image_size."
        )


def read_data(plan: Plan) -> Dataset:
    data = plan.settings.data
    source = sources.find(data)
    if source.fingerprint != plan.identity.get("data.content"):
        raise UserError(f"The images in {source.place} have changed since this run was planned. Repeat the command.")
    dataset = source.read().select(data)
    return all_as_pixels(dataset, data.image_size, data.workers) if plan.settings.model.layout == "cifar" else dataset


def read_starting_weights(plan: Plan, network: nn.Module) -> Tensors:
    """The weights of init_from, if they fit the network, which is left as it is."""
    origin = str(plan.settings.init_from)
    if weights_digest(origin) != plan.identity["init_from"]:
        raise UserError(f"init_from={origin} has changed since this run was planned.")
    weights = read_weight_file(Path(origin)) if Path(origin).is_file() else read_weights(RunFolder.existing(origin))
    start_from(copy.deepcopy(network), weights, origin, head_names(plan.settings.model, network, plan.sizes.classes))
    return weights


def load_starting_weights(plan: Plan, network: nn.Module, weights: Tensors, dataset: Dataset) -> None:
    origin = str(plan.settings.init_from)
    other_classes = Path(origin).is_dir() and RunFolder.existing(origin).classes()[0] != list(dataset.classes)
    head = head_names(plan.settings.model, network, plan.sizes.classes)
    new_head = start_from(network, weights, origin, head, other_classes)
    log.info(f"Starting from {origin}, with {'a new head, as the classes differ' if new_head else 'its head'}.")


def make_feed(plan: Plan, dataset: Dataset, device: torch.device, resident: bool) -> Feed:
    data, layout = plan.settings.data, plan.settings.model.layout
    workers = None
    if layout == "imagenet":
        short_side = short_side_for(layout, data.image_size, data.image_size)
        workers = Workers(dataset.splits, data.image_size, short_side, data.workers, pin=device.type == "cuda")
    return Feed(dataset.splits, device, resident, workers)


def make_engine(
    plan: Plan,
    network: nn.Module,
    normalize: Normalize,
    ranks: Ranks,
    device: torch.device,
    precision: str,
    speed: Speed,
) -> Engine:
    settings, shards = plan.settings, plan.shards(ranks.rank, ranks.count)
    augment = Augment(settings.augment, normalize, settings.data.image_size)
    step = Step(settings, network, augment, shards, device, precision, speed.on["padding"], speed.on["channels_last"])
    size = evaluation_batch_size(settings, device)
    test_sizes = {*batch_sizes(plan.sizes.test, size, False), *batch_sizes(plan.sizes.val, size, False)}
    return Engine(step, speed, ranks, set(plan.batch_sizes), test_sizes)
