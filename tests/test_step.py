import copy
import itertools
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from steps import EVERYTHING, PYRAMID, VARIANTS, WRN, drive, make_batch, make_engine, make_step
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from wrn_train.errors import CaptureFailed, UserError
from wrn_train.models.padding import real_part
from wrn_train.training import compilation

aten = torch.ops.aten


class NoHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        indexes = func in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
        if indexes:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if reads or func in (aten._local_scalar_dense.default, aten.lift_fresh.default):
            raise RuntimeError(f"{func} touches the host")
        return func(*args, **kwargs or {})


class TraceRecorder:
    """Stands in for CUDA graphs: a trace freezes Python values in just the same way."""

    def __init__(self, device):
        self.warming_up, self.forbidding_host_reads = nullcontext, NoHostReads

    def record(self, action):
        return torch.no_grad()(make_fx(action)())


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    counters.clear()


@pytest.mark.parametrize("decay_all", [True, False])
def test_the_step_equals_a_textbook_loop(decay_all):
    options = WRN | {"optim__decay_bn_and_biases": decay_all, "optim__weight_decay": 0.01, "optim__clip_norm": 0.5}
    step = make_step(options | {"optim__ema_decay": 0.9, "train__label_smoothing": 0.1}, torch.float64)
    network = copy.deepcopy(step.network).to(memory_format=torch.contiguous_format)
    average = copy.deepcopy(network.state_dict())
    groups = [{"params": [p], "weight_decay": 0.01 * (decay_all or p.dim() > 1)} for p in network.parameters()]
    optimizer = torch.optim.SGD(groups, lr=0.125, momentum=0.9, nesterov=True)
    losses = []
    step.lr.fill_(0.125)
    step.ema_rate.fill_(0.25)
    for number in range(4):
        batch = make_batch(step, number)
        step.train(batch)
        optimizer.zero_grad()
        inputs = step.augment(batch.images, batch.draws, batch.batch_draws).double().contiguous()
        losses.append(F.cross_entropy(network(inputs), batch.labels, label_smoothing=0.1))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point():
                average[name].lerp_(tensor, 0.25)
    torch.testing.assert_close(step.state()["model"], network.state_dict())
    torch.testing.assert_close(step.state()["ema"], average)
    torch.testing.assert_close(step.train_tally[1] / step.train_tally[0], torch.stack(losses).mean())


def test_uneven_micro_batches_are_weighted_by_their_size():
    gradients = []
    for parts in (1, 3):
        step = make_step(WRN | {"train__micro_batches": parts}, torch.float64)
        for module in step.network.modules():
            module.training = module is step.network  # frozen BN makes the images independent
        step.train(make_batch(step, 0, 8))
        gradients.append([parameter.grad for parameter in step.network.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("variant", VARIANTS)
def test_replay_equals_ordinary_steps_and_never_touches_the_host(variant):
    options = {"padding": variant != "wrn"}
    engine = make_engine(make_step(VARIANTS[variant], **options), graph="on")
    engine.start(TraceRecorder)
    assert len(engine.replays) == 4
    expected = drive(make_engine(make_step(VARIANTS[variant], **options)))
    torch.testing.assert_close(drive(engine), expected, rtol=0, atol=0)


@pytest.mark.parametrize("wanted", ["auto", "on"])
def test_a_host_read_is_found_before_recording(wanted, caplog):
    engine = make_engine(make_step(WRN), graph=wanted)
    engine.step.network.fc.register_forward_hook(lambda module, inputs, output: output + 0 * output.sum().item())
    if wanted == "on":
        with pytest.raises(UserError, match=r"speed\.graph=true"):
            engine.start(TraceRecorder)
        return
    engine.start(TraceRecorder)
    assert not engine.speed.on["graph"]
    assert len(caplog.records) == 1
    torch.testing.assert_close(drive(engine), drive(make_engine(make_step(WRN))), rtol=0, atol=0)


def test_a_failed_capture_is_never_trained_on():
    class Failing(TraceRecorder):
        def record(self, action):
            raise CaptureFailed("stream is capturing")

    with pytest.raises(CaptureFailed):
        make_engine(make_step(WRN), graph="auto").start(Failing)


PADDED = [PYRAMID | {"model__unit": u, "model__shortcut": s} for u, s in itertools.product("abcd", "abcd")]
PADDED += [PYRAMID | {"model__unit": unit, "model__block": "bottleneck", "model__depth": 20} for unit in "abcd"]
PADDED += [VARIANTS["stochastic depth"], EVERYTHING, PYRAMID | {"model__alpha": 170}]


@pytest.mark.parametrize("options", PADDED)
def test_padded_training_is_the_papers(options):
    plain, padded = (make_step(options, torch.float64, padding=padding) for padding in (False, True))
    assert padded.network.fc.in_features > plain.network.fc.in_features
    assert all(len(p) % 8 == 0 for p in padded.network.units.parameters())
    torch.testing.assert_close(drive(make_engine(padded), 4), drive(make_engine(plain), 4), rtol=1e-9, atol=1e-9)


def test_padding_needs_its_masks():
    plain, unmasked = (make_step(PADDED[3], torch.float64, padding=padding) for padding in (False, True))
    unmasked.masks = {}
    with pytest.raises(AssertionError):
        torch.testing.assert_close(drive(make_engine(unmasked)), drive(make_engine(plain)))


@pytest.mark.parametrize("options", [PADDED[0], PADDED[2], PADDED[15], EVERYTHING])
def test_spare_entries_stay_exactly_zero_in_bf16(options):
    step = make_step(options, precision="bf16", padding=True)
    drive(make_engine(step))
    for name, parameter in step.trained.items():
        for tensor in (parameter, step.momentum[name]):
            assert tensor.count_nonzero() == real_part(tensor, step.paper_shapes[name]).count_nonzero()


@pytest.mark.parametrize(("options", "whole", "graphs"), [(WRN, 18, 2), (PYRAMID | {"model__shakedrop": 0.5}, 0, None)])
def test_compiles_without_breaks_and_only_once(options, whole, graphs, monkeypatch):
    monkeypatch.setattr(compilation, "MAX_WHOLE_UNITS", whole)
    expected = drive(make_engine(make_step(options, torch.float64)))
    engine = make_engine(make_step(options, torch.float64), compile="on")
    engine.start(backend="aot_eager")
    compiled = counters["stats"]["unique_graphs"]
    assert compiled == (graphs or 2 * len(engine.step.network.units))
    torch.testing.assert_close(drive(engine), expected)
    other_seed = make_engine(make_step(options | {"seed": 1}, torch.float64), compile="on")
    other_seed.start(backend="aot_eager")
    assert counters["stats"]["unique_graphs"] == compiled
    assert not counters["graph_break"]


def test_a_deep_network_compiles_each_shape_of_unit_once():
    options = {"model": "preresnet", "model__depth": 110, "model__stochastic_depth": 0.5}
    make_engine(make_step(options), compile="on").start(backend="aot_eager")
    assert counters["stats"]["unique_graphs"] <= 2 * 6


@pytest.mark.parametrize("wanted", ["auto", "on"])
def test_a_failing_compiler(wanted):
    def backend(graph, inputs):
        raise RuntimeError("no C++ compiler")

    engine = make_engine(make_step(WRN), compile=wanted)
    with pytest.raises(UserError, match=r"speed\.compile=true") if wanted == "on" else nullcontext():
        engine.start(backend=backend)
    if wanted == "auto":
        assert not engine.speed.on["compile"]
        torch.testing.assert_close(drive(engine), drive(make_engine(make_step(WRN))), rtol=0, atol=0)
