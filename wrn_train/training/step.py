"""The training step, the same on every device.

It reads nothing back to the host, branches on no tensor's value and changes what lasts only in place.
That is what lets a CUDA graph replay it.
"""

import copy
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wrn_train.config.settings import Settings
from wrn_train.data import draws as D
from wrn_train.data.augment import Augment
from wrn_train.data.feed import Batch
from wrn_train.data.shards import Shards
from wrn_train.models.narrow_convs import SafeConvs
from wrn_train.models.network import Network
from wrn_train.models.padding import padded_copy, real_part, spare_masks
from wrn_train.training.evaluation import new_tally, tally
from wrn_train.training.hardware import DTYPES


class Step:
    def __init__(
        self,
        settings: Settings,
        network: nn.Module,
        augment: Augment,
        shards: Shards,
        device: torch.device,
        precision: str = "fp32",
        padding: bool = False,
        channels_last: bool = True,
    ) -> None:
        self.settings, self.shards, self.device, self.precision = settings, shards, device, precision
        self.paper_shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if padding:
            assert isinstance(network, Network)
            network = padded_copy(network)
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.network = network.to(device, memory_format=self.layout).train()  # type: ignore[call-overload]
        self.runner: nn.Module = self.network  # or DDP around it
        self.ema = copy.deepcopy(self.network).eval().requires_grad_(False) if settings.optim.ema_decay else None
        self.masks = spare_masks(self.network) if padding else {}
        self.augment = augment.to(device)

        self.trained = {name: p for name, p in self.network.named_parameters() if p.requires_grad}
        self.lr, self.ema_rate = torch.zeros((), device=device), torch.zeros((), device=device)
        # Made here because fused SGD would start them uninitialised, in a first step unlike the others.
        self.momentum = {name: torch.zeros_like(p) for name, p in self.trained.items() if settings.optim.momentum}
        self.optimizer = self._make_optimizer()
        self.reset_scaler()
        self.train_tally, self.test_tally = new_tally(device), new_tally(device)

    def _make_optimizer(self) -> torch.optim.SGD:
        optim, groups = self.settings.optim, {}  # type: ignore[var-annotated]
        for parameter in self.trained.values():
            decays = optim.decay_bn_and_biases or parameter.dim() > 1
            groups.setdefault(optim.weight_decay * decays, []).append(parameter)
        optimizer = torch.optim.SGD(
            [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()],
            lr=self.lr,
            momentum=optim.momentum,
            nesterov=optim.nesterov,
            fused=True,
        )
        for name, buffer in self.momentum.items():
            optimizer.state[self.trained[name]]["momentum_buffer"] = buffer
        return optimizer

    def reset_scaler(self) -> None:
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def train(self, batch: Batch) -> None:
        if not self.network.training:
            self.network.train()
        self.optimizer.zero_grad(set_to_none=True)
        own = self.shards.parts(batch.total)
        # DDP averages over ranks, and the loss is a mean over the whole batch however it is divided.
        weight = self.shards.ranks / batch.total if own else 0.0
        sizes = own or [len(batch.labels)]
        parts = zip(*(tensor.split(sizes) for tensor in (batch.images, batch.labels, batch.draws)), strict=True)
        for number, (images, labels, draws) in enumerate(parts, start=1):
            runner = self.runner
            more_to_come = isinstance(runner, DistributedDataParallel) and number < len(sizes)
            with runner.no_sync() if more_to_come else nullcontext():  # type: ignore[operator]
                loss, errors = self._loss_and_errors(images, labels, draws, batch.batch_draws)
                self.scaler.scale(loss.sum() * weight).backward()
            if own:
                self.train_tally[:3].add_(torch.stack([torch.ones_like(errors), loss.detach(), errors]).sum(1))
        self._update()

    def _loss_and_errors(
        self, images: Tensor, labels: Tensor, draws: Tensor, batch_draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        gated = self.settings.model.stochastic_depth or self.settings.model.shakedrop
        coins = (batch_draws[D.COINS :],) if gated else ()
        inputs = self.augment(images, draws, batch_draws)
        with SafeConvs() if self.settings.model.factory and self.device.type == "cpu" else nullcontext():
            logits = self._forward(self.runner, inputs, *coins)
        guesses = logits.argmax(1)

        def against(targets: Tensor) -> tuple[Tensor, Tensor]:
            smoothing = self.settings.train.label_smoothing
            loss = F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
            return loss, (guesses != targets).to(loss.dtype)

        loss, errors = against(labels)
        if self.augment.mixes:
            share = batch_draws[D.OWN_SHARE].to(loss.dtype)
            other_loss, other_errors = against(labels.roll(1))
            return torch.lerp(other_loss, loss, share), torch.lerp(other_errors, errors, share)
        return loss, errors

    def _forward(self, network: nn.Module, inputs: Tensor, *coins: Tensor) -> Tensor:
        dtype = next(iter(self.trained.values())).dtype
        inputs = inputs.to(dtype).contiguous(memory_format=self.layout)
        if self.precision == "fp32":
            return network(inputs, *coins)
        with torch.autocast(self.device.type, DTYPES[self.precision], cache_enabled=False):
            return network(inputs, *coins).to(dtype)

    @torch.no_grad()
    def _update(self) -> None:
        if masks := {p.grad: mask for p, mask in self.masks.items() if p.grad is not None}:
            torch._foreach_mul_(list(masks), list(masks.values()))
        if limit := self.settings.optim.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.trained.values(), limit)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.ema is not None:
            averaged = _floats(self.ema)
            # _foreach_lerp_ would read its weight back to the host.
            gaps = torch._foreach_sub(_floats(self.network), averaged)
            torch._foreach_mul_(gaps, self.ema_rate)
            torch._foreach_add_(averaged, gaps)

    @torch.no_grad()
    def evaluate(self, images: Tensor, labels: Tensor) -> None:
        if self.evaluated.training:
            self.evaluated.eval()
        inputs = self.augment.normalize(images).permute(0, 3, 1, 2)
        self.test_tally.add_(tally(self._forward(self.evaluated, inputs), labels))

    @property
    def evaluated(self) -> nn.Module:
        return self.network if self.ema is None else self.ema

    def _live(self) -> dict[str, dict[str, Tensor]]:
        groups = {"model": self.network.state_dict(), "momentum": self.momentum}
        if self.ema is not None:
            groups["ema"] = self.ema.state_dict()
        return groups

    def state(self) -> dict[str, Any]:
        """A copy on the CPU, in the paper's shapes."""

        def copied(name: str, tensor: Tensor) -> Tensor:
            real = real_part(tensor, self.paper_shapes[name])
            return real.to("cpu", memory_format=torch.contiguous_format, copy=True)

        copies = {group: {n: copied(n, t) for n, t in tensors.items()} for group, tensors in self._live().items()}
        return {**copies, "scaler": self.scaler.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        for group, tensors in self._live().items():
            for name, tensor in tensors.items():
                real_part(tensor.zero_(), self.paper_shapes[name]).copy_(state[group][name])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def non_finite(self) -> str | None:
        """What has diverged, if anything. Unlike the step, this waits for the device."""
        statistics = [buffer for name, buffer in self.network.named_buffers() if ".running_" in f".{name}"]
        checked = {"training loss": [self.train_tally], "BN statistic": statistics, "weight": self.trained.values()}
        with torch.no_grad():
            for name, tensors in checked.items():
                if tensors and not torch.stack(torch._foreach_norm(list(tensors), 1)).isfinite().all():
                    return name
        return None


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
