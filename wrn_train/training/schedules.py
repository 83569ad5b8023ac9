"""The learning rate as a function of the position in a run."""

import math
from collections.abc import Callable

from wrn_train.config.settings import Settings

Schedule = Callable[[int, int], float]
"""From an epoch and a step in it, both counted from 0, to the learning rate."""


def build_schedule(settings: Settings, steps_per_epoch: int) -> Schedule:
    decay, warmup = DECAYS[settings.schedule.kind], settings.schedule.warmup_epochs

    def learning_rate(epoch: int, step: int) -> float:
        epochs_done = epoch + step / steps_per_epoch
        factor = decay(settings, epochs_done)
        if epochs_done < warmup:
            factor *= settings.schedule.warmup_factor or min(1, (epochs_done + 1 / steps_per_epoch) / warmup)
        return settings.optim.lr * factor

    return learning_rate


def step_decay(settings: Settings, epochs_done: float) -> float:
    """A milestone m takes effect after m finished epochs."""
    passed = [milestone for milestone in settings.schedule.milestones if epochs_done >= milestone - 1e-9]
    return settings.schedule.gamma ** len(passed)


def cosine_decay(settings: Settings, epochs_done: float) -> float:
    warmup = settings.schedule.warmup_epochs
    progress = max(0, epochs_done - warmup) / (settings.train.epochs - warmup)
    return (1 + math.cos(math.pi * progress)) / 2


DECAYS = {"step": step_decay, "cosine": cosine_decay}
