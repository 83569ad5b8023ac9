"""One process's part in a run: from opening its folder to the result, or to the reason for stopping."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import torch
import yaml

from wrn_train import files, logs
from wrn_train.data import normalize
from wrn_train.data.normalize import Normalize
from wrn_train.data.splits import Dataset
from wrn_train.errors import Diverged, OtherRankFailed, UserError, WorkerDied, explain
from wrn_train.models.cost import Cost, measure
from wrn_train.models.create import build
from wrn_train.runs.checkpoint import Checkpoint, Tensors, read_checkpoint, read_tensors, write_tensors
from wrn_train.runs.folder import PREPROCESSING, PREVIOUS, TRAINED_ON, WEIGHTS, Record, Row, RunFolder, Session, State
from wrn_train.signals import Interrupted, stop
from wrn_train.training import hardware, overview, setup, speed
from wrn_train.training.engine import Engine
from wrn_train.training.evaluation import Classifier
from wrn_train.training.loop import Loop
from wrn_train.training.plan import Plan, changed_data, check_folder, check_not_diverged
from wrn_train.training.ranks import Ranks

log = logging.getLogger(__name__)


def train(plan: Plan) -> None:
    ranks = Ranks.from_environment()
    local_rank = int(os.environ["LOCAL_RANK"]) if ranks.count > 1 else None
    device = hardware.choose_device(plan.settings.device, local_rank)
    speed.check_requests(plan, device, ranks.count)
    hardware.configure(plan.settings.deterministic)
    with ranks.joined(device), logs.run_log() as run_log, ExitStack() as held, _explained(plan):
        _Session(plan, ranks, device, run_log, held).run()


class _Session:
    def __init__(self, plan: Plan, ranks: Ranks, device: torch.device, run_log: logs.RunLog, held: ExitStack) -> None:
        self.plan, self.ranks, self.device, self.run_log, self.held = plan, ranks, device, run_log, held
        self.settings, self.folder = plan.settings, plan.folder

    def run(self) -> None:
        plan, settings, ranks, device = self.plan, self.settings, self.ranks, self.device
        ranks.require_same((plan.identity, settings.seed), "settings or data")
        if ranks.lead(self._already_finished):
            return
        before = ranks.lead(self._last_session)
        precision = hardware.choose_precision(settings.precision, device, before)
        network = setup.new_network(plan)
        cost = measure(network, settings.data.image_size, plan.sizes.classes)
        setup.check_batch_norm(plan, plan.shards(ranks.rank, ranks.count), cost)
        where = f"{ranks.count} x " * (ranks.count > 1) + f"{hardware.describe(device)}, {precision}"
        overview.opening(plan, cost.parameters, cost.macs, where)

        starts_afresh = ranks.lead(lambda: not (self.folder.checkpoints or plan.extends))
        weights = setup.read_starting_weights(plan, network) if settings.init_from and starts_afresh else None
        dataset = setup.read_data(plan)
        ranks.require_same(dataset.train.digest, "training images")
        if ranks.lead(self._claim_folder):
            return
        checkpoint = ranks.lead(lambda: self._read_checkpoint(dataset))
        if weights:
            setup.load_starting_weights(plan, network, weights, dataset)
        features = speed.choose(plan, network, cost, device, ranks.count, before if checkpoint else None)
        self.record = ranks.lead(lambda: self._open_record(dataset, cost))

        with self._recording_failure():
            self.preprocessing = ranks.lead(lambda: self._preprocessing(dataset))
            engine = setup.make_engine(plan, network, Normalize(self.preprocessing), ranks, device, precision, features)
            if checkpoint:
                engine.step.load(checkpoint)
            hardware.keep_freed_memory(device)
            engine.start()
            feed = self.held.enter_context(closing(setup.make_feed(plan, dataset, device, features.on["resident"])))
            loop = Loop(plan, engine, feed, checkpoint, self._conclude)
            del checkpoint, network, weights
            ranks.lead(lambda: self._add_session(engine, loop))
            rows = loop.run()
            ranks.lead(lambda: self._write_result(rows))

    def _already_finished(self) -> bool:
        if self.folder.finished:
            overview.closing(self.folder, already=True)
        else:
            check_not_diverged(self.plan)
        return self.folder.finished

    def _last_session(self) -> Session | None:
        origin = self.folder if self.folder.started else RunFolder(self.plan.extends or self.folder.path)
        sessions = origin.record().sessions if origin.started else []
        if sessions and sessions[-1].device == "cuda" and self.device.type == "cpu" and self.settings.device != "cpu":
            raise UserError(
                f"{origin} was training on a GPU ({sessions[-1].hardware}), and none is available now. "
                "To continue on the CPU all the same, add device=cpu."
            )
        return sessions[-1] if sessions else None

    def _claim_folder(self) -> bool:
        """Returns whether another process has finished the run in the meantime."""
        self.held.enter_context(self.folder.locked())
        check_folder(self.plan)
        return self._already_finished()

    def _read_checkpoint(self, dataset: Dataset) -> Checkpoint | None:
        origin, checkpoint = self.folder, read_checkpoint(self.folder, repair=True)
        if checkpoint is None and self.plan.extends:
            origin = RunFolder.existing(self.plan.extends)
            checkpoint = read_checkpoint(origin)
            if checkpoint is None:
                raise UserError(f"{origin} has lost the checkpoint from which this run was to be extended.")
        if checkpoint and origin.record().digests != dataset.digests:
            raise changed_data(origin, self.plan.data_place)
        return checkpoint

    def _open_record(self, dataset: Dataset, cost: Cost) -> Record:
        plan, folder = self.plan, self.folder
        record = Record(
            command=plan.command,
            settings=self.settings,
            identity=plan.identity,
            recipe=plan.recipe,
            departures=plan.departures,
            data_departure=plan.data_departure,
            extends=plan.extends,
            parameters=cost.parameters,
            train_digest=dataset.train.digest,
            test_digest=dataset.test.digest,
        )
        if folder.started:
            earlier = folder.record()
            record.command, record.version, record.sessions = (earlier.command, earlier.version, earlier.sessions)
        folder.save_record(record)  # first, as it is what marks the folder as a run's
        files.write(folder / "config.yaml", yaml.safe_dump(self.settings.model_dump(mode="json"), sort_keys=False))
        folder.write_json("classes.json", {"classes": list(dataset.classes), "titles": dataset.titles})
        if self.settings.data.name == "folder":
            files.write(folder / TRAINED_ON, dataset.train.keys.tobytes())
        if self.settings.model.factory:
            folder.keep_own_code(self.settings.model.factory)
        self.run_log.open(folder / "train.log")
        return record

    def _preprocessing(self, dataset: Dataset) -> Tensors:
        path = self.folder / PREPROCESSING
        if not path.exists():
            parent = RunFolder(self.plan.extends) / PREPROCESSING if self.plan.extends else None
            write_tensors(path, read_tensors(parent) if parent else normalize.fit(self.settings, dataset.train))
        return read_tensors(path)

    def _add_session(self, engine: Engine, loop: Loop) -> None:
        position, step = loop.position, engine.step
        session = Session(
            from_epoch=round(position.epoch + position.step / len(loop.batch_sizes), 4),
            device=self.device.type,
            hardware=hardware.describe(self.device),
            ranks=self.ranks.count,
            threads=torch.get_num_threads(),
            bn_batch_size=max(step.shards.all_parts(loop.batch_sizes[0])),
            precision=step.precision,
            deterministic=self.settings.deterministic,
            speed=engine.speed.on,
            versions=hardware.versions(self.device),
        )
        overview.line("Speed", ", ".join(name for name, on in session.speed.items() if on) or "no features")
        # Work that no checkpoint holds is done again, so it is no part of the run's history.
        sessions = [old for old in self.record.sessions if old.from_epoch < session.from_epoch]
        if session.from_epoch:
            log.info(f"Resuming in epoch {position.epoch + 1}, after {position.step} of its steps.")
        if sessions and (changes := session.changes_from(sessions[-1])):
            log.warning(f"Changed since the run was last trained: {'; '.join(changes)}.")
        self.record.sessions = [*sessions, session]
        self.folder.save_record(self.record)

    def _conclude(self, weights: Tensors) -> Classifier:
        def save_and_read_back() -> Tensors:
            write_tensors(self.folder / WEIGHTS, weights)
            return read_tensors(self.folder / WEIGHTS)

        network = build(self.settings.model, self.plan.sizes.classes)
        network.load_state_dict(self.ranks.lead(save_and_read_back))
        return Classifier(network, Normalize(self.preprocessing), self.device)

    def _write_result(self, rows: list[Row]) -> None:
        record, sizes, last = self.record, self.plan.sizes, self.record.sessions[-1]
        best = min(rows, key=lambda row: row["test_error"])
        pairs = zip(record.sessions, record.sessions[1:], strict=False)
        result: dict[str, Any] = {key: value for key, value in rows[-1].items() if key.startswith(("test_", "val_"))}
        result |= {
            "parameters": record.parameters,
            "epochs": len(rows),
            "train_images": sizes.train,
            "test_images": sizes.test,
            "val_images": sizes.val,
            "seconds": round(sum(row["seconds"] for row in rows), 3),
            "picked_by_test_error": {"epoch": best["epoch"], "error": best["test_error"]},
            "recipe": record.recipe,
            "departures": record.departures,
            **last.model_dump(exclude={"from_epoch"}),
            "changes": [f"after {b.from_epoch:g} epochs: {c}" for a, b in pairs for c in b.changes_from(a)],
            "peak_gpu_bytes": torch.cuda.max_memory_reserved() if last.device == "cuda" else None,
            "weights_digest": files.file_digest(self.folder / WEIGHTS),
        }
        self.folder.set_state("finished")
        (self.folder / PREVIOUS).unlink(missing_ok=True)
        self.folder.write_json("result.json", result)
        overview.closing(self.folder)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            with _explained(self.plan):
                yield
        except BaseException as error:
            stop.deferred = True
            state: State = "diverged" if isinstance(error, Diverged) else "failed"
            reason = explain(error)
            if isinstance(error, Interrupted):
                state, reason = "interrupted", f"Stopped by {error}."
            if self.ranks.leader:
                with suppress(OSError):  # a full disk must not hide the first error
                    self.folder.set_state(state, reason)
                self.run_log.note(reason)
            raise


@contextmanager
def _explained(plan: Plan) -> Iterator[None]:
    """Turn the failures that torch reports as plain RuntimeErrors into their cause and remedy."""
    try:
        yield
    except RuntimeError as error:
        text = str(error)
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in text:
            raise UserError(
                f"Out of memory. train.micro_batches={2 * plan.settings.train.micro_batches} keeps the recipe's "
                "batch size and halves what the device holds at once; BN then sees smaller batches."
            ) from error
        if "DataLoader worker" in text:
            raise WorkerDied(error) from error
        if "NCCL" in text:
            raise UserError(f"NCCL failed: {' '.join(text.split())[:600]} NCCL_DEBUG=WARN shows more.") from error
        if isinstance(error, torch.distributed.DistError) or "gloo" in text:
            raise OtherRankFailed from error
        raise
