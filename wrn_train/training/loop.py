"""Epochs: train, evaluate, log, and save when it is time or when asked to stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from wrn_train.data.draws import network_seeds
from wrn_train.data.feed import Feed
from wrn_train.errors import Diverged, UnreadableImage
from wrn_train.models.custom import seed_other_generators
from wrn_train.runs.checkpoint import CheckpointWriter, Tensors, result_weights
from wrn_train.runs.folder import Row
from wrn_train.signals import Interrupted, stop
from wrn_train.training.board import Board
from wrn_train.training.engine import Engine
from wrn_train.training.evaluation import Classifier, evaluation_batch_size, figures
from wrn_train.training.plan import Plan
from wrn_train.training.progress import Progress
from wrn_train.training.schedule import ema_rate, learning_rate

READ_SECONDS = 0.5  # how often the running loss is fetched from the device
SAMPLES = 32


@dataclass
class Position:
    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done in the next
    seconds: float = 0.0  # spent on those steps


class Loop:
    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        feed: Feed,
        checkpoint: dict[str, Any] | None,
        conclude: Callable[[Tensors], Classifier],
    ) -> None:
        """`conclude` saves the final weights and gives the classifier that was read back from them."""
        self.plan, self.engine, self.feed, self.conclude = plan, engine, feed, conclude
        self.settings, self.step, self.ranks = plan.settings, engine.step, engine.ranks
        self.batch_sizes = plan.batch_sizes
        self.position = Position(**checkpoint["position"]) if checkpoint else Position()
        self.rows: list[Row] = checkpoint["rows"] if checkpoint else []
        if checkpoint and self.ranks.leader:
            self.step.train_tally.copy_(checkpoint["tally"])

        folder, steps = plan.folder, len(self.batch_sizes)
        state_bytes = 3 * sum(parameter.nbytes for parameter in self.step.trained.values())
        self.writer = CheckpointWriter(folder, state_bytes, self.settings.run.checkpoint_seconds)
        self.board = Board(folder, self.settings, self.rows) if self.ranks.leader else None
        if self.ranks.leader:
            folder.write_metrics(self.rows, has_val=bool(plan.sizes.val))
        done = self.position.epoch * steps + self.position.step
        self.progress = Progress(self.settings.train.epochs, steps, done, self.ranks.leader)
        self.last_read = time.monotonic()
        self.samples_shown = False
        self.began: float | None = None  # the start of this epoch's steps, while they are under way

    def run(self) -> list[Row]:
        stop.deferred = True
        with closing(self.progress), closing(self.writer):
            try:
                if self.position.epoch == self.settings.train.epochs:
                    self._conclude()  # only the result was lost
                while self.position.epoch < self.settings.train.epochs:
                    self._epoch()
            except UnreadableImage:
                if self.ranks.count == 1:  # saving needs every rank
                    self._save()
                raise
            self._save()
        if self.board:
            self.board.add_result(self.rows[-1])
        return self.rows

    def _epoch(self) -> None:
        position, steps = self.position, len(self.batch_sizes)
        waited, seconds_before = self.feed.seconds_waited, position.seconds
        self._train()
        self._check_finite()
        waiting = (self.feed.seconds_waited - waited) / max(position.seconds - seconds_before, 1e-9)

        started = time.monotonic()
        row: Row = {"epoch": position.epoch + 1}
        row["lr"] = float(f"{learning_rate(self.settings, position.epoch, 0, steps):.8g}")
        row |= figures(self.ranks.total(self.step.train_tally), "train")
        row |= self._evaluate(final=position.epoch + 1 == self.settings.train.epochs)
        row["seconds"] = round(position.seconds + time.monotonic() - started, 3)
        row["images_per_second"] = round(sum(self.batch_sizes) / position.seconds, 1)
        row["time"] = time.time()

        self.rows.append(row)
        self.position = Position(epoch=position.epoch + 1)
        self.step.train_tally.zero_()
        if self.board:
            self.plan.folder.append_metrics(row)
            self.board.add_row(row)
        self.progress.epoch_done(row, None if self.feed.resident else waiting)

    def _train(self) -> None:
        settings, step, position, steps = self.settings, self.step, self.position, len(self.batch_sizes)
        seeds = network_seeds(settings.seed, position.epoch, self.ranks.rank, steps)
        cuda = step.device.type == "cuda"
        generator = torch.cuda.default_generators[step.device.index] if cuda else torch.default_generator
        self.began = time.monotonic() - position.seconds
        for batch in self.feed.training(settings, step.shards, position.epoch, position.step):
            if self.board and not self.samples_shown:
                self.board.add_samples(step.augment(batch.images[:SAMPLES], batch.draws[:SAMPLES], batch.batch_draws))
                self.samples_shown = True
            generator.manual_seed(seeds[position.step])
            if settings.model.factory:
                seed_other_generators(seeds[position.step])
            step.lr.fill_(learning_rate(settings, position.epoch, position.step, steps))
            if step.ema is not None:
                step.ema_rate.fill_(ema_rate(settings.optim.ema_decay, position.epoch * steps + position.step))
            self.engine.train(batch)
            position.step += 1
            self._poll(self._show_progress())
        self._read_clock()
        self.began = None

    def _read_clock(self) -> None:
        """The host runs ahead of a GPU, so the time of its steps is known only once the GPU has caught up."""
        if self.began is not None:
            if self.step.device.type == "cuda":
                torch.cuda.synchronize()
            self.position.seconds = time.monotonic() - self.began

    def _show_progress(self) -> bool:
        """Returns whether the loss has been seen to diverge."""
        if time.monotonic() - self.last_read < READ_SECONDS:
            return False
        self._read_clock()
        self.last_read = time.monotonic()
        position, sums = self.position, self.step.train_tally.cpu()
        if not sums[0]:
            return False
        running = figures(sums, "train")
        images = min(position.step * self.batch_sizes[0], self.plan.sizes.train)
        self.progress.within_epoch(position.epoch, position.step, running, images / position.seconds)
        return not math.isfinite(running["train_loss"])

    def _evaluate(self, final: bool) -> Row:
        # Every device has its own BN statistics, and the leader's are the ones that are kept.
        self.ranks.follow_leader(self.step.evaluated.buffers())
        classifier = self._conclude() if final else None
        row: Row = {}
        for name in ("test", "val") if self.plan.sizes.val else ("test",):
            if classifier is not None:
                sums = classifier.tally(self._test_batches(name))
            else:
                sums = self.step.test_tally.zero_()
                for images, labels in self._test_batches(name):
                    self.engine.evaluate(images, labels)
            row |= figures(self.ranks.total(sums), name)
        if final and not math.isfinite(row["test_loss"]):
            raise self._diverged("test loss")
        return row

    def _conclude(self) -> Classifier:
        self.engine.release()
        torch.backends.cudnn.benchmark = False  # as in wrn-eval; tuning fp32 kernels would not repay either
        return self.conclude(result_weights(self.step.state()))

    def _test_batches(self, name: str) -> Iterator[tuple[Tensor, Tensor]]:
        """A rank that runs out of batches first keeps polling, as the others wait for it there."""
        size = evaluation_batch_size(self.settings, self.step.device)
        batches = self.feed.evaluation(name, size, self.ranks.rank, self.ranks.count)
        for _ in range(math.ceil(len(self.feed.splits[name]) / (size * self.ranks.count))):
            if batch := next(batches, None):
                yield batch
            self._poll()

    def _poll(self, diverging: bool = False) -> None:
        """All ranks pass here together, and decide together whether to save or stop."""
        due = self.ranks.leader and self.writer.due()
        number, save, diverged = self.ranks.most(stop.number, due, diverging)
        if number or save or diverged:
            self._save()
        if number:
            raise Interrupted(number)

    def _check_finite(self) -> None:
        what = self.step.non_finite()
        if self.ranks.most(bool(what))[0]:
            raise self._diverged(what or "value on another rank")

    def _diverged(self, what: str) -> Diverged:
        return Diverged(
            f"Training diverged in epoch {min(self.position.epoch + 1, self.settings.train.epochs)}: "
            f"a {what} is not finite. The last good checkpoint, if any, is kept. "
            "Try a lower optim.lr, schedule.warmup_epochs=1, or another seed."
        )

    def _save(self) -> None:
        self._read_clock()
        started = time.monotonic()
        self._check_finite()
        tally = self.ranks.total(self.step.train_tally)
        if self.ranks.leader:
            progress = {"position": asdict(self.position), "rows": list(self.rows), "tally": tally}
            self.writer.save(self.step.state() | progress, started)
