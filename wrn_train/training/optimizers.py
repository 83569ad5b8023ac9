"""Optimizers, and the saving of any optimizer's state."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wrn_train.config.settings import OptimSettings
from wrn_train.speed.network import FastNetwork
from wrn_train.speed.padding import copy_padded

State = dict[str, dict[str, Any]]  # by the name of the parameter


def build_optimizer(optim: OptimSettings, network: FastNetwork) -> Optimizer:
    parameters = list(network.trained_parameters().values())
    optimizer = _sgd(optim, _decay_groups(optim, parameters))
    for group in optimizer.param_groups:
        group["lr"] = torch.zeros((), device=network.device)  # a graph would freeze a float
    return optimizer


def _decay_groups(optim: OptimSettings, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
    decay, no_decay = [], []
    for parameter in parameters:
        if optim.decay_bn_and_biases or parameter.dim() > 1:
            decay.append(parameter)
        else:
            no_decay.append(parameter)
    groups = [{"params": decay, "weight_decay": optim.weight_decay}, {"params": no_decay, "weight_decay": 0.0}]
    return [group for group in groups if group["params"]]


def _sgd(optim: OptimSettings, groups: list[dict[str, Any]]) -> Optimizer:
    optimizer = torch.optim.SGD(groups, optim.lr, optim.momentum, nesterov=optim.nesterov, fused=True)
    if optim.momentum:
        # Fused SGD would start these uninitialised, in a first step unlike the others.
        for group in groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def set_learning_rate(optimizer: Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(lr)
        else:
            group["lr"] = lr


def saved_state(optimizer: Optimizer, network: FastNetwork) -> State:
    """A copy on the CPU. Tensors that have their parameter's shape get the paper's."""
    state: State = {}
    for name, parameter in network.trained_parameters().items():
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, Tensor) and value.shape == parameter.shape:
                value = network.saved_form(name, value)
            elif isinstance(value, Tensor):
                value = value.to("cpu", copy=True)
            state.setdefault(name, {})[key] = value
    return state


def load_state(optimizer: Optimizer, network: FastNetwork, state: State) -> None:
    """Not load_state_dict, which replaces the tensors that graphs refer to, and keeps the saved strides."""
    for name, parameter in network.trained_parameters().items():
        before, loaded = optimizer.state[parameter], {}
        for key, value in state.get(name, {}).items():
            if not isinstance(value, Tensor):
                loaded[key] = value
            elif isinstance(before.get(key), Tensor):
                loaded[key] = copy_padded(before[key], value)
            elif value.shape == network.paper_shapes[name]:
                loaded[key] = copy_padded(torch.empty_like(parameter, dtype=value.dtype), value)
            else:
                loaded[key] = value.clone()
        optimizer.state[parameter] = loaded
