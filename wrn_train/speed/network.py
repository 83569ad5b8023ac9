"""A network as it runs: rewritten, on its device, under autocast and perhaps compiled."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from wrn_train.models.narrow_convs import SafeConvs
from wrn_train.models.network import Network
from wrn_train.speed.padding import copy_padded, gradient_masks, real_part
from wrn_train.speed.rewrites import REWRITES

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
Rewrites = Mapping[str, Mapping[str, Any]]  # by name, each with its arguments


class FastNetwork:
    """Takes over `plain`. From outside, its weights keep the paper's names and shapes."""

    def __init__(
        self, plain: nn.Module, device: torch.device, precision: str = "fp32", rewrites: Rewrites | None = None
    ) -> None:
        self.device, self.precision, self.rewrites = device, precision, rewrites or {}
        self.paper_shapes = {name: tensor.shape for name, tensor in plain.state_dict().items()}
        self.layout = torch.channels_last if "channels_last" in self.rewrites else torch.contiguous_format
        self.module = plain
        for name, rewrite in REWRITES.items():
            if name in self.rewrites:
                self.module = rewrite.apply(self.module, **self.rewrites[name])
        self.module.to(device).train()
        self.dtype = next(self.module.parameters()).dtype
        self.masks = gradient_masks(self.module)
        self.ddp: nn.Module | None = None  # around the module, for training
        self.compiled_regions: list[nn.Module] = []
        self.compiled_sizes: set[tuple[bool, int]] = set()  # whether training, and the number of images

    @classmethod
    def for_results(cls, plain: nn.Module, device: torch.device) -> "FastNetwork":
        """What gives every reported result: fp32, with nothing padded or compiled."""
        # A user's network may call view(), which fails on channels-last tensors.
        network = cls(plain, device, rewrites={"channels_last": {}} if isinstance(plain, Network) else {})
        network.set_training(False)
        return network

    def __call__(self, inputs: Tensor, coins: Tensor | None = None) -> Tensor:
        inputs = inputs.to(self.dtype).contiguous(memory_format=self.layout)
        module = self.ddp if self.ddp is not None and self.module.training else self.module
        with self.running(len(inputs)):
            logits = module(inputs) if coins is None else module(inputs, coins)
        return logits.to(self.dtype)

    @contextmanager
    def running(self, images: int) -> Iterator[None]:
        """Surrounds a forward pass over that many images."""
        with ExitStack() as stack:
            if self.precision != "fp32":
                stack.enter_context(torch.autocast(self.device.type, DTYPES[self.precision], cache_enabled=False))
            if self.device.type == "cpu" and self.module.training and not isinstance(self.module, Network):
                stack.enter_context(SafeConvs())
            if self.compiled_sizes and (self.module.training, images) not in self.compiled_sizes:
                # One short batch an epoch would never repay its own compilation.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield

    def set_training(self, training: bool) -> None:
        if self.module.training != training:  # the switch visits every layer
            self.module.train(training)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}

    def mask_gradients(self) -> None:
        """Call after the backward pass: it keeps spare channels at zero."""
        masks = {parameter.grad: mask for parameter, mask in self.masks.items() if parameter.grad is not None}
        if masks:
            torch._foreach_mul_(list(masks), list(masks.values()))

    def saved_form(self, name: str, tensor: Tensor) -> Tensor:
        """A copy on the CPU, in the paper's shape, of the tensor of that name or of one like it."""
        return real_part(tensor, self.paper_shapes[name]).to("cpu", memory_format=torch.contiguous_format, copy=True)

    def weights(self) -> dict[str, Tensor]:
        return {name: self.saved_form(name, tensor) for name, tensor in self.module.state_dict().items()}

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, tensor in self.module.state_dict().items():
            copy_padded(tensor, weights[name])
