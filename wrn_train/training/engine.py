"""The step made fast: compiled, then either spread over ranks or recorded and replayed."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from wrn_train.data import draws as D
from wrn_train.data.feed import Batch
from wrn_train.errors import CaptureFailed, first_line
from wrn_train.training import compilation
from wrn_train.training.graphs import Action, Recorder
from wrn_train.training.ranks import Ranks
from wrn_train.training.speed import Speed
from wrn_train.training.step import Step

log = logging.getLogger(__name__)
Shape = tuple[str, int]  # "train" or "test", and the number of images


class Engine:
    def __init__(
        self, step: Step, speed: Speed, ranks: Ranks, train_sizes: Collection[int], test_sizes: Collection[int]
    ) -> None:
        self.step, self.speed, self.ranks = step, speed, ranks
        # Largest first, so that the others fit into the memory that it claims.
        self.shapes: list[Shape] = [("train", size) for size in sorted(set(train_sizes), reverse=True)]
        self.shapes += [("test", size) for size in sorted(set(test_sizes), reverse=True)]
        self.full = {"train": max(train_sizes), "test": max(test_sizes)}
        self.replays: dict[Shape, tuple[list[Tensor], Action]] = {}

    def train(self, batch: Batch) -> None:
        self._call(("train", batch.total), [batch.images, batch.labels, batch.draws, batch.batch_draws])

    def evaluate(self, images: Tensor, labels: Tensor) -> None:
        self._call(("test", len(labels)), [images, labels])

    def release(self) -> None:
        """Give the memory of the graphs and gradients back. Steps still work, unrecorded."""
        self.step.optimizer.zero_grad(set_to_none=True)
        if self.step.device.type == "cuda":
            torch.cuda.synchronize()
            self.replays.clear()
            torch.cuda.empty_cache()

    def _call(self, shape: Shape, inputs: list[Tensor]) -> None:
        if not self.replays:
            return self._run(shape, inputs)
        buffers, replay = self.replays[shape]
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer.copy_(tensor)
        replay()

    def _run(self, shape: Shape, inputs: list[Tensor]) -> None:
        kind, size = shape
        # One short batch an epoch would never repay its own compilation.
        with self._stance("force_eager") if size < self.full[kind] else nullcontext():
            if kind == "train":
                self.step.train(Batch(inputs[0], inputs[1], inputs[2], inputs[3], size))
            else:
                self.step.evaluate(*inputs)

    def _stance(self, name: Literal["force_eager", "fail_on_recompile"]) -> AbstractContextManager[object]:
        return torch.compiler.set_stance(name) if self.speed.on["compile"] else nullcontext()

    def start(self, make_recorder: Callable[[torch.device], Recorder] = Recorder, backend: str = "inductor") -> None:
        """Start each feature on made-up batches. The step's state is afterwards what it was before."""
        on = self.speed.on
        if not (on["compile"] or on["graph"] or self.ranks.count > 1):
            return
        examples = {shape: self._example(shape) for shape in self.shapes}
        actions: list[Action] = [partial(self._run, shape, inputs) for shape, inputs in examples.items()]
        recorder = make_recorder(self.step.device) if on["graph"] else None
        with self._undisturbed():
            with recorder.warming_up() if recorder else nullcontext():
                if on["compile"]:
                    self._compile(actions, backend)
                if self.ranks.count > 1:
                    self._spread(actions[0])
                if recorder:
                    self._rehearse(actions, recorder)
            if recorder and on["graph"]:
                self._record(examples, actions, recorder)

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        step = self.step
        state, tallies = (step.state(), [(tally, tally.clone()) for tally in (step.train_tally, step.test_tally)])
        yield
        step.load(state)
        for tally, before in tallies:
            tally.copy_(before)

    def _compile(self, actions: list[Action], backend: str) -> None:
        log.info("Compiling the network, which is quicker once it is cached.")
        networks = {self.step.network, self.step.evaluated}
        reason = ""
        try:
            for network in networks:
                compilation.compile_network(network, self.ranks.count, backend)
            for action in actions:  # compilation can fail as late as the first backward pass
                action()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = first_line(error)
        if self.ranks.most(bool(reason))[0]:
            self.speed.give_up("compile", reason or "it failed on another rank.")
            for network in networks:
                compilation.restore(network)

    def _spread(self, action: Action) -> None:
        # BN statistics stay with each device, as in the papers.
        self.step.runner = DistributedDataParallel(self.step.network, broadcast_buffers=False)
        # DDP rearranges its buckets after one step, which changes the order of sums. A resumed run must
        # not go through that at another step than the uninterrupted one.
        action()
        action()

    def _rehearse(self, actions: list[Action], recorder: Recorder) -> None:
        """Let cuDNN tune every shape, and find host reads now: a failed capture cannot be undone."""
        for action in actions * 2:
            action()
        try:
            with recorder.forbidding_host_reads():
                for action in actions:
                    action()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self.speed.give_up("graph", first_line(error))
            self.step.reset_scaler()

    def _record(self, examples: dict[Shape, list[Tensor]], actions: list[Action], recorder: Recorder) -> None:
        self.step.optimizer.zero_grad(set_to_none=True)
        try:
            with self._stance("fail_on_recompile"):
                for (shape, inputs), action in zip(examples.items(), actions, strict=True):
                    self.replays[shape] = inputs, recorder.record(action)
        except CaptureFailed as error:
            self.speed.give_up("graph", str(error))
            raise

    def _example(self, shape: Shape) -> list[Tensor]:
        (kind, count), settings = shape, self.step.settings
        if kind == "train":
            start, stop = self.step.shards.span(count)
            count = stop - start
        random, size = torch.Generator().manual_seed(0), settings.data.image_size
        images = torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=random)
        inputs = [images, torch.zeros(count, dtype=torch.int64)]
        if kind == "train":
            drawn = D.draw_epoch(settings, 0, count, 1)
            inputs += [torch.from_numpy(drawn.per_image), torch.from_numpy(drawn.per_batch[0])]
        return [tensor.to(self.step.device) for tensor in inputs]
