"""Rates as functions of the position in a run."""

import math

from wrn_train.config.settings import Settings


def learning_rate(settings: Settings, epoch: int, step: int, steps_per_epoch: int) -> float:
    """`epoch` and `step` count from 0. A milestone m takes effect after m finished epochs."""
    schedule, done = settings.schedule, epoch + step / steps_per_epoch
    warmup = schedule.warmup_epochs
    if schedule.kind == "cosine":
        progress = max(0, done - warmup) / (settings.train.epochs - warmup)
        factor = (1 + math.cos(math.pi * progress)) / 2
    else:
        factor = schedule.gamma ** sum(done >= milestone - 1e-9 for milestone in schedule.milestones)
    if done < warmup:
        factor *= min(1, (done + 1 / steps_per_epoch) / warmup)
    return settings.optim.lr * factor


def ema_rate(decay: float, steps_done: int) -> float:
    """The share of the new weights. It starts high, or a short run would end near its initial weights."""
    return 1 - min(decay, (1 + steps_done) / (10 + steps_done))
