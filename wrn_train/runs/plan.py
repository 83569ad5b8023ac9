"""All that is decided about a run before it starts. Needs no torch, so that mistakes are answered quickly."""

import os
import shlex
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel, Field

from wrn_train.config import user_code
from wrn_train.config.base import Flat, nest, parse, show
from wrn_train.config.resolve import Resolved, check_combinations, default_root
from wrn_train.config.settings import DataSettings, Settings
from wrn_train.data import sources
from wrn_train.data.shards import Shards, batch_sizes
from wrn_train.data.splits import Sizes, Source
from wrn_train.errors import Diverged, UserError
from wrn_train.files import file_digest
from wrn_train.models.widths import check_size
from wrn_train.runs import identity as ids
from wrn_train.runs.folder import LATEST, RunFolder
from wrn_train.runs.record import Record

COMMAND_VARIABLE = "WRN_TRAIN_COMMAND"  # the command as typed, which also reaches a cluster's jobs this way


class Plan(BaseModel):
    """A run that is checked and ready to start. As JSON, it passes to other processes."""

    settings: Settings
    identity: Flat
    path: str
    recipe: str
    departures: list[str]
    sizes: Sizes
    data_place: str
    data_departure: str | None
    notes: list[str]
    extends: str | None = None  # the run whose checkpoint this one starts from
    capture_failure: str | None = None  # why an earlier process had to give up on CUDA graphs
    command: str = Field(default_factory=lambda: os.environ.get(COMMAND_VARIABLE, ""))

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def batch_sizes(self) -> list[int]:
        return batch_sizes(self.sizes.train, self.settings.train.batch_size, self.settings.train.drop_last)

    @property
    def images_in_all(self) -> int:
        return sum(self.batch_sizes) * self.settings.train.epochs

    @property
    def done(self) -> bool:
        return self.folder.finished and not self.folder.missing_crops(self.settings.run.test_crops)

    def bn_batch_size(self, ranks: int) -> int:
        """The images in one forward pass on one device."""
        return max(self.shards(0, ranks).all_parts(self.batch_sizes[0]))

    def shards(self, rank: int, ranks: int) -> Shards:
        train = self.settings.train
        if min(train.batch_size, self.sizes.train) < ranks * train.micro_batches:
            raise UserError(
                f"A batch of {min(train.batch_size, self.sizes.train)} images (train.batch_size) cannot be divided "
                f"among devices={ranks} times train.micro_batches={train.micro_batches}."
            )
        shards = Shards(rank, ranks, train.micro_batches)
        augment = self.settings.augment
        if (augment.mixup or augment.cutmix) and max(shards.all_parts(train.batch_size)) < 2:
            raise UserError("augment.mixup and augment.cutmix need two images in a micro-batch; see train.batch_size.")
        return shards


def make_plan(resolved: Resolved) -> Plan:
    settings = resolved.settings
    check_size(settings.model)
    source = sources.find(settings.data, persist=not settings.dry_run)
    identity, reference = full_identity(settings), ids.identity_of(resolved.reference)
    changed = [key for key in ids.differing_keys(identity, reference) if key not in ("model.source", "init_from")]
    departing = [key for key in changed if key not in ids.NEUTRAL]
    base = resolved.recipe.reference
    departures = ids.differences(identity, reference, departing, f"{base.name}:" if base else "recipe:")
    details = settings.model.options
    if resolved.recipe.name != resolved.models_own_recipe:
        details["recipe"] = resolved.recipe.name
    details |= {key: ids.value_of(identity, key) for key in changed}

    if source.fingerprint:
        identity["data.content"] = source.fingerprint
    if source.departure:
        departures.append(source.departure)
    if settings.init_from:
        departures.append(f"starts from the weights of {settings.init_from}")
        details["init"] = identity["init_from"][:6]
    path = ids.find_folder(settings, identity, details)
    return _checked(settings, identity, path, resolved.recipe.title, departures, source)


def full_identity(settings: Settings) -> Flat:
    """With the content of the network's code and of the starting weights."""
    identity = ids.identity_of(settings) | user_code.digests(settings)
    if settings.init_from:
        identity["init_from"] = weights_digest(settings.init_from)
    return identity


def plan_resume(folder: RunFolder, changes: Flat) -> Plan:
    """Continue a run from its own settings, or fork it if `changes` asks for more epochs."""
    record = folder.record()
    saved = record.settings.for_reuse().flat()
    here = folder.path.absolute()  # an extension goes beside its origin, wherever that has been moved
    saved["run.root"] = str(here.parent.parent if here.name == f"seed{record.settings.seed}" else here.parent)
    if not Path(saved.get("data.root", ".")).exists():  # the run has come from another machine
        saved["data.root"] = default_root(record.settings.data.name)
    settings = parse(Settings, nest(saved | changes))
    wanted = settings.flat()
    for key, value in changes.items():
        fixed = key != "train.epochs" and (ids.shapes_result(key) or key in ("seed", "init_from"))
        if fixed and wanted.get(key) != saved.get(key):
            raise UserError(
                f"{key}={show(value)} cannot change in a resumed run, which has {show(saved.get(key))}. "
                f"To start from its weights, use init_from={shlex.quote(str(folder))}."
            )
    settings = user_code.from_copy(folder.path, settings, settings.allow_code, "allow_code=true")
    check_combinations(settings, saved)

    source = sources.find(settings.data, persist=not settings.dry_run)
    if source.fingerprint != record.identity.get("data.content"):
        raise changed_data(folder, source.place)
    if settings.train.epochs == record.settings.train.epochs:
        if changes.keys() & {"run.dir", "run.root"}:
            raise UserError("run.dir and run.root would have no effect: a resumed run stays in its folder.")
        plan = _checked(settings, record.identity, folder.path, record.recipe, record.departures, source)
        return plan.model_copy(update={"extends": record.extends})
    return _plan_extension(folder, record, settings, source)


def _plan_extension(folder: RunFolder, record: Record, settings: Settings, source: Source) -> Plan:
    before, epochs = record.settings.train.epochs, settings.train.epochs
    if epochs < before:
        raise UserError(f"train.epochs={epochs} is less than the run's {before}; a run can only be extended.")
    if settings.schedule.kind == "cosine":
        raise UserError(
            "A cosine schedule cannot be extended, as its rate depends on train.epochs at every step. "
            f"Start a new one from these weights with init_from={shlex.quote(str(folder))}."
        )
    if not folder.checkpoints:
        raise UserError(f"{folder} has no {LATEST}, so it cannot be extended. init_from starts from its weights.")
    identity = record.identity | {"train.epochs": epochs, "extended_from": before}
    departures = [*record.departures, f"extended from {before} to {epochs} epochs"]
    path = ids.find_folder(settings, identity, settings.model.options | {"extended": f"{before}to{epochs}"})
    plan = _checked(settings, identity, path, record.recipe, departures, source)
    return plan.model_copy(update={"extends": str(folder.path.absolute())})


def _checked(
    settings: Settings, identity: Flat, path: Path, recipe: str, departures: list[str], source: Source
) -> Plan:
    plan = Plan(
        settings=settings,
        identity=identity,
        path=str(path.absolute()),
        recipe=recipe,
        departures=departures,
        sizes=source.sizes.select(settings.data),
        data_place=source.place,
        data_departure=source.departure,
        notes=list(source.notes),
    )
    if not plan.batch_sizes:
        raise UserError(
            f"An epoch would have no steps: {plan.sizes.train} training images do not fill "
            f"train.batch_size={settings.train.batch_size}. Lower it, or set train.drop_last=false."
        )
    plan.shards(0, settings.devices)
    check_folder(plan)
    # A standard data set is known by its name, so altered files would be told the original's result.
    by_name = not (source.fingerprint or source.fetch)
    if by_name and plan.folder.finished and plan.folder.record().digests != _digests(source, settings.data):
        raise changed_data(plan.folder, source.place)
    return plan


@lru_cache(maxsize=8)  # a sweep asks once per finished job
def _digests(source: Source, data: DataSettings) -> tuple[str, str]:
    return source.read().select(data).digests


def check_folder(plan: Plan) -> None:
    """Refuse a folder that holds anything but this very run."""
    folder = plan.folder
    if not folder.started:
        if folder.path.is_file():
            raise UserError(f"run.dir={folder} is a file.")
        if found := folder.own_files():
            raise UserError(f"{folder} has no run.json but holds {found[0].name}, which a run would overwrite.")
        return
    record = folder.record()
    ours, theirs = (plan.identity | {"seed": plan.settings.seed}, record.identity | {"seed": record.settings.seed})
    keys = ids.differing_keys(ours, theirs) or [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if keys == ["data.content"]:
        raise changed_data(folder, plan.data_place)
    if keys:
        raise UserError(
            f"{folder} holds another run: you gave {', '.join(ids.differences(ours, theirs, keys[:4], 'it has'))}.\n"
            f"Choose another run.dir, or continue that run with resume={shlex.quote(str(folder))}."
        )


def check_not_diverged(plan: Plan) -> None:
    """The same command would only diverge again, unless the GPU's rounding happens to save it."""
    folder = plan.folder
    if folder.started and not plan.settings.resume and (record := folder.record()).state == "diverged":
        raise Diverged(
            f"{folder} has diverged before. {record.reason}\n"
            f"To try again from its last good checkpoint, use resume={shlex.quote(str(folder))}."
        )


def changed_data(folder: RunFolder, place: str) -> UserError:
    return UserError(
        f"The images in {place} are not those that {folder} was started on. "
        "Point data.root at the original ones, or start a new run with another run.dir or run.tag."
    )


def weights_digest(origin: str) -> str:
    if Path(origin).is_file():
        return file_digest(Path(origin))
    if not Path(origin).exists():
        raise UserError(f"init_from={origin} does not exist. Give a run folder or a file of weights.")
    folder = RunFolder.existing(origin)
    if folder.finished:
        return str(folder.result()["weights_digest"])
    if not folder.checkpoints:
        raise UserError(f"init_from: {folder} has no weights yet.")
    return file_digest(folder.checkpoints[0])
