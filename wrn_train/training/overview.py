"""The lines with which a run opens and closes."""

import logging

from wrn_train.config.base import show
from wrn_train.config.settings import Settings
from wrn_train.runs.folder import Record, RunFolder, code_digest
from wrn_train.training.plan import Plan

log = logging.getLogger(__name__)


def line(label: str, text: str) -> None:
    log.info(f"{label:<11}{text}")


def _epochs(count: int) -> str:
    return f"{count} epoch" + "s" * (count != 1)


def opening(plan: Plan, parameters: int, macs: int, device: str) -> None:
    settings, sizes, side = plan.settings, plan.sizes, plan.settings.data.image_size
    line("Network", f"{settings.model.title}: {parameters:,} parameters, {macs / 1e6:,.1f}M MACs per image")
    counts = f"{sizes.train:,} training, " + f"{sizes.val:,} validation, " * bool(sizes.val) + f"{sizes.test:,} test"
    line("Data", f"{settings.data.name} ({plan.data_place}): {counts} images at {side}x{side}, {sizes.classes} classes")
    for note in plan.notes:
        line("", note)
    line("Recipe", f"{plan.recipe}")
    line("", _optimisation(settings))
    line("", _inputs(settings))
    line("Departures", "; ".join(plan.departures) or "none")
    line("Device", device)
    line("Run folder", str(plan.folder))


def _optimisation(settings: Settings) -> str:
    optim, schedule, train = settings.optim, settings.schedule, settings.train
    if schedule.kind == "cosine":
        course = "cosine"
    elif schedule.milestones:
        course = f"x{show(schedule.gamma)} after {', '.join(f'{epoch:.4g}' for epoch in schedule.milestones)}"
    else:
        course = "constant"
    parts = {
        _epochs(train.epochs): True,
        f"batch {train.batch_size}": True,
        f"lr {show(optim.lr)} ({course})": True,
        f"warm-up for {schedule.warmup_epochs:.4g} epochs": schedule.warmup_epochs,
        f"{'Nesterov ' * optim.nesterov}momentum {show(optim.momentum)}": True,
        f"weight decay {show(optim.weight_decay)}{'' if optim.decay_bn_and_biases else ' on weights only'}": True,
        f"label smoothing {show(train.label_smoothing)}": train.label_smoothing,
        f"clipping at {show(optim.clip_norm)}": optim.clip_norm,
        f"EMA {show(optim.ema_decay)}": optim.ema_decay,
    }
    return ", ".join(text for text, used in parts.items() if used)


def _inputs(settings: Settings) -> str:
    augment = settings.augment
    parts = {
        f"{settings.data.preprocessing} inputs": True,
        "random resized crops": settings.model.layout == "imagenet",
        f"crops padded by {augment.crop_padding} ({augment.padding})": augment.crop_padding,
        "flips": augment.flip,
        "TrivialAugment": augment.trivial,
    }
    for name in ("jitter", "lighting", "cutout", "mixup", "cutmix"):
        parts[f"{name} {show(getattr(augment, name))}"] = getattr(augment, name)
    return ", ".join(text for text, used in parts.items() if used)


def closing(folder: RunFolder, already: bool = False) -> None:
    result = folder.result()
    val = f", validation error {result['val_error']:.2f}%" if "val_error" in result else ""
    log.info(
        f"{'Already finished' if already else 'Finished'}: test error {result['test_error']:.2f}% "
        f"(top-5 {result['test_top5_error']:.2f}%){val} after {_epochs(result['epochs'])}, in {folder}"
    )
    if already:
        if result["departures"]:
            line("Departures", "; ".join(result["departures"]))
        if code_changed(folder.record()):
            log.info("The code of wrn-train has changed since. To train again, add run.tag=NAME.")


def code_changed(record: Record) -> bool:
    return any(session.versions["code"] != code_digest() for session in record.sessions[-1:])
