"""The training loop: epochs, forward, loss, backward and update.

A step is the same on every device. It reads nothing back to the host, branches on no tensor's value and
updates persistent tensors in place, so that a GPU can replay it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from wrn_train.data.device import TestBatch
from wrn_train.data.loader import Batch, Loader
from wrn_train.data.randomness import seed_generators
from wrn_train.runs.folder import Row
from wrn_train.speed.graphs import Graphs
from wrn_train.speed.network import FastNetwork
from wrn_train.training import optimizers
from wrn_train.training.average import WeightAverage
from wrn_train.training.gradients import GradientSharing
from wrn_train.training.metrics import Metrics, top1_errors
from wrn_train.training.objectives import Objective, against_labels
from wrn_train.training.ranks import Ranks
from wrn_train.training.schedules import Schedule


@dataclass
class Position:
    """How far a run has come."""

    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done in the next


class Observer(Protocol):
    """Logs, saves and stops a run from outside the loop."""

    def before_training(self) -> None: ...
    def after_train_step(self, batch: Batch) -> None: ...
    def after_training(self) -> None: ...
    def after_test_step(self) -> None: ...
    def after_epoch(self, row: Row) -> None: ...

    def final_network(self) -> FastNetwork:
        """The network whose errors are the run's result."""


class Trainer:
    """Trains the network that it is given, with the objective, optimizer, schedule and data that it is given."""

    def __init__(
        self,
        network: FastNetwork,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        schedule: Schedule,
        data: Loader,
        *,
        clip_norm: float = 0,
        average: WeightAverage | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.network = network
        self.objective = objective
        self.optimizer = optimizer
        self.schedule = schedule
        self.data = data
        self.clip_norm = clip_norm
        self.average = average
        self.ranks = ranks or Ranks()

        self.parameters = network.trained_parameters()
        self.evaluated = average.network if average else network
        self.position = Position()
        self.train_metrics, self.test_metrics = Metrics(network.device), Metrics(network.device)
        self.graphs = Graphs()
        self.sharing = GradientSharing()
        self.reset_scaler()

    def fit(self, epochs: int, observer: Observer) -> None:
        while self.position.epoch < epochs:
            row = self.train_epoch(observer)
            if self.position.epoch == epochs - 1:
                self.evaluated = observer.final_network()
            row |= self.evaluate(observer)
            self.position = Position(epoch=self.position.epoch + 1)
            self.train_metrics.reset()
            observer.after_epoch(row)

    def train_epoch(self, observer: Observer) -> Row:
        position, steps = self.position, len(self.data.batch_sizes)
        seeds = self.data.seeds(position.epoch)
        observer.before_training()
        for batch in self.data.training(position.epoch, position.step):
            seed_generators(self.network.device, seeds[position.step])
            self.set_rates(self.schedule(position.epoch, position.step), position.epoch * steps + position.step)
            self.graphs.run(self.train_step, batch)
            position.step += 1
            observer.after_train_step(batch)
        observer.after_training()
        lr = float(f"{self.schedule(position.epoch, 0):.8g}")
        return {"epoch": position.epoch + 1, "lr": lr, **self.train_metrics.figures("train", self.ranks)}

    def train_step(self, batch: Batch) -> None:
        self.forward_backward(batch, self.train_metrics)
        if self.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters.values(), self.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.average:
            self.average.update()

    def forward_backward(self, batch: Batch, metrics: Metrics | None = None) -> None:
        """Leave the gradient of the batch's mean loss in the parameters, however the batch is divided."""
        self.network.set_training(True)
        self.optimizer.zero_grad(set_to_none=True)
        for part in self.data.micro_batches(batch):
            with self.sharing.accumulating(part.last):
                logits = self.network(part.inputs, part.coins)
                loss = against_labels(partial(self.objective, logits), part)
                weight = 0.0 if part.borrowed else self.sharing.loss_factor / batch.total
                self.scaler.scale(loss.sum() * weight).backward()
            if metrics and not part.borrowed:
                metrics.update(loss.detach(), against_labels(partial(top1_errors, logits), part))
        self.sharing.finish()
        self.network.mask_gradients()

    def evaluate(self, observer: Observer) -> Row:
        # Every device has its own BN statistics, and rank 0's are the ones that are kept.
        self.ranks.copy_from_rank0(self.evaluated.module.buffers())
        row: Row = {}
        for name in self.data.test_splits:
            self.test_metrics.reset()
            for batch in self.data.testing(name):
                if batch is not None:
                    self.graphs.run(self.test_step, batch)
                observer.after_test_step()
            row |= self.test_metrics.figures(name, self.ranks)
        return row

    @torch.no_grad()
    def test_step(self, batch: TestBatch) -> None:
        self.evaluated.set_training(False)
        self.test_metrics.update_from_logits(self.evaluated(self.data.test_inputs(batch)), batch.labels)

    def set_rates(self, lr: float, steps_done: int) -> None:
        optimizers.set_learning_rate(self.optimizer, lr)
        if self.average:
            self.average.set_rate(steps_done)

    def reset_scaler(self) -> None:
        self.scaler = torch.amp.GradScaler(self.network.device.type, enabled=self.network.precision == "fp16")

    def state(self) -> dict[str, Any]:
        """A copy on the CPU, in the paper's shapes."""
        state = {
            "model": self.network.weights(),
            "optimizer": optimizers.saved_state(self.optimizer, self.network),
            "scaler": self.scaler.state_dict(),
        }
        if self.average:
            state["ema"] = self.average.network.weights()
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        """In place, as recorded graphs hold the addresses of these tensors."""
        self.network.load(state["model"])
        optimizers.load_state(self.optimizer, self.network, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            self.average.network.load(state["ema"])

    @torch.no_grad()
    def non_finite(self) -> str | None:
        """What has diverged, if anything. Unlike a step, this waits for the device."""
        buffers = self.network.module.named_buffers()
        checked: dict[str, list[Tensor]] = {
            "training loss": [self.train_metrics.sums],
            "BN statistic": [buffer for name, buffer in buffers if name.endswith(("running_mean", "running_var"))],
            "weight": list(self.parameters.values()),
        }
        for what, tensors in checked.items():
            if tensors and not nn.utils.get_total_norm(tensors, 1).isfinite():
                return what
        return None
