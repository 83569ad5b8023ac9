"""Steps and engines on made-up batches, for the tests of the fast path."""

import torch
from helpers import settings_for

from wrn_train.data.augment import Augment
from wrn_train.data.draws import draw_epoch
from wrn_train.data.feed import Batch
from wrn_train.data.normalize import STATISTICS, Normalize, mean_std
from wrn_train.data.shards import Shards
from wrn_train.models.create import build
from wrn_train.training.engine import Engine
from wrn_train.training.ranks import Ranks
from wrn_train.training.speed import Speed
from wrn_train.training.step import Step

WRN = {"model": "wrn", "model__depth": 10, "model__width": 0.5}
PYRAMID = {"model": "pyramidnet", "model__depth": 14, "model__alpha": 13}
EVERYTHING = PYRAMID | {
    "recipe": "modern",
    "model__shakedrop": 0.9,
    "model__dropout": 0.2,
    "augment__mixup": 1,
    "augment__cutmix": 1,
    "augment__jitter": 0.4,
    "augment__lighting": 0.1,
    "optim__clip_norm": 0.5,
    "train__micro_batches": 2,
}
VARIANTS = {
    "wrn": WRN | {"model__dropout": 0.3},
    "pyramidnet": PYRAMID,
    "stochastic depth": PYRAMID | {"model__stochastic_depth": 0.5},
    "everything": EVERYTHING,
}
FULL, SHORT = 8, 5


def make_step(options, dtype=torch.float32, device="cpu", **arguments):
    settings = settings_for(**options, data__image_size=8)
    torch.manual_seed(0)
    network = build(settings.model, 10, settings.init).to(dtype)
    augment = Augment(settings.augment, Normalize(mean_std(*STATISTICS["cifar10"])), 8)
    shards = Shards(micro_batches=settings.train.micro_batches)
    return Step(settings, network, augment, shards, torch.device(device), **arguments)


def make_engine(step, **wanted):
    speed = Speed({"graph": "off", "compile": "off"} | wanted, {"graph": True, "compile": True})
    return Engine(step, speed, Ranks(), [FULL, SHORT], [FULL, SHORT])


def make_batch(step, number, size=FULL):
    random = torch.Generator().manual_seed(number)
    drawn = draw_epoch(step.settings, number, size, 1)
    images = torch.randint(256, (size, 8, 8, 3), dtype=torch.uint8, generator=random)
    tensors = (images, torch.randint(10, (size,), generator=random), drawn.per_image, drawn.per_batch[0])
    return Batch(*(torch.as_tensor(tensor).to(step.device) for tensor in tensors), size)


def drive(engine, steps=6):
    """Steps across a drop of the rate, with short batches and evaluations between them."""
    step = engine.step
    for number in range(steps):
        torch.manual_seed(number)
        step.lr.fill_(0.1 if number < steps // 2 else 0.02)
        step.ema_rate.fill_(1 / (number + 2))
        batch = make_batch(step, number, SHORT if number % 3 == 2 else FULL)
        engine.train(batch)
        engine.evaluate(batch.images, batch.labels)
    state = step.state()
    del state["scaler"]
    return state | {"train": step.train_tally.cpu(), "test": step.test_tally.cpu()}
