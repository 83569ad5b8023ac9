import math
import subprocess
import sys

import pytest
import torch
import torchvision
from helpers import settings_for
from hypothesis import given
from hypothesis import strategies as st
from pytorchcv.model_provider import get_model
from torch import nn

from wrn_train import create_model
from wrn_train.errors import UserError
from wrn_train.models.cost import measure
from wrn_train.models.network import Network
from wrn_train.models.units import ShakeDrop

# With 10 classes, and with 100
CIFAR_COUNTS = {
    "wrn40_1": (563_930, 569_780),
    "wrn40_2": (2_243_546, 2_255_156),
    "wrn40_4": (8_949_210, 8_972_340),
    "wrn40_8": (35_748_314, 35_794_484),
    "wrn40_10": (55_841_754, 55_899_444),
    "wrn28_10": (36_479_194, 36_536_884),
    "wrn28_10_dropout": (36_479_194, 36_536_884),
    "wrn28_12": (52_517_850, 52_587_060),
    "wrn22_8": (17_158_106, 17_204_276),
    "wrn22_10": (26_797_914, 26_855_604),
    "wrn16_4": (2_748_890, 2_772_020),
    "wrn16_8": (10_961_370, 11_007_540),
    "wrn16_10": (17_116_634, 17_174_324),
    "wrn52_1": (758_362, 764_212),
    "wrn40_2_b131": (1_429_082,),
    "wrn40_2_b31": (1_211_354,),
    "wrn40_2_b13": (1_297_370,),
    "wrn40_2_b311": (1_343_066,),
    "wrn28_2": (1_467_610,),
    "wrn22_2_b313": (1_145_498,),
    "wrn40_2_l1": (2_243_546,),
    "wrn40_2_l3": (2_243_546,),
    "wrn40_2_l4": (2_243_546,),
    "pyramidnet110_a48": (1_772_706, 1_778_556),
    "pyramidnet110_a84": (3_904_446, 3_913_536),
    "pyramidnet110_a270": (28_485_477, 28_511_307),
    "pyramidnet164_a48": (1_715_442, 1_738_572),
    "pyramidnet164_a84": (3_757_494, 3_793_584),
    "pyramidnet164_a270": (27_216_021, 27_319_071),
    "pyramidnet200_a240": (26_752_702, 26_844_952),
    "pyramidnet236_a220": (26_969_046, 27_054_096),
    "pyramidnet272_a200": (26_210_842, 26_288_692),
    "pyramidnet110_m4.75": (1_762_206, 1_769_136),
    "pyramidnet110_m8": (3_876_547, 3_888_157),
    "pyramidnet110_m27": (28_361_693, 28_400_663),
    "preresnet110": (1_730_522,),
    "preresnet164": (1_703_258,),
    "preresnet1001": (10_327_706,),
    "resnet110": (1_727_962,),
    "resnet110_stochastic": (1_727_962,),
    "resnet1202": (19_421_274,),
}
IMAGENET_COUNTS = {
    "resnet18": 11_689_512,
    "wrn18_1.5": 25_875_816,
    "wrn18_2": 45_618_216,
    "wrn18_3": 101_783_976,
    "resnet34": 21_797_672,
    "wrn34_1.5": 48_613_608,
    "wrn34_2": 86_036_008,
    "wrn50_2": 68_883_240,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "preresnet200": 64_666_280,
    "pyramidnet200_a300": 62_368_168,
    "pyramidnet200_a450_dropout": 116_775_213,
    "pyramidnet101_a360": 42_455_070,
}
COUNTS = [(name, 10 ** (i + 1), n) for name, counts in CIFAR_COUNTS.items() for i, n in enumerate(counts)]
COUNTS += [(name, 1000, count) for name, count in IMAGENET_COUNTS.items()]


@pytest.mark.parametrize(("name", "classes", "count"), COUNTS)
def test_parameter_count(name, classes, count):
    with torch.device("meta"):
        network = Network(settings_for(name).model, classes)
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize(
    ("ours", "theirs", "classes", "size"),
    [
        ("wrn16_10", "wrn16_10_cifar10", 10, 32),
        ("pyramidnet110_a48", "pyramidnet110_a48_cifar100", 100, 32),
        ("pyramidnet200_a240", "pyramidnet200_a240_bn_cifar10", 10, 32),
        ("preresnet110", "preresnet110_cifar10", 10, 32),
        ("preresnet164", "preresnet164bn_cifar10", 10, 32),
        ("resnet110", "resnet110_cifar10", 10, 32),
        ("pyramidnet101_a360", "pyramidnet101_a360", 1000, 224),
    ],
)
def test_logits_and_gradients_equal_pytorchcv(ours, theirs, classes, size):
    torch.manual_seed(0)
    options = {"downsample": "projection"} if ours == "resnet110" else {}  # pytorchcv's differs from the paper's
    ours, theirs = create_model(ours, classes, **options).double(), get_model(theirs).double()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.randn(2 if size == 32 else 1, 3, size, size, dtype=torch.float64)
    logits = [network(images) for network in (ours, theirs)]
    torch.testing.assert_close(*logits)
    for result in logits:
        result.square().sum().backward()
    torch.testing.assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


@pytest.mark.parametrize(("ours", "theirs"), [("resnet18",) * 2, ("resnet50",) * 2, ("wrn50_2", "wide_resnet50_2")])
def test_logits_equal_torchvision_from_its_state_dict(ours, theirs):
    reference = torchvision.models.get_model(theirs)
    images = torch.randn(2, 3, 64, 64)
    reference(images)  # moves the BN statistics off their defaults
    torch.save(reference.state_dict(), "weights.pth")
    torch.testing.assert_close(create_model(ours, weights="weights.pth").eval()(images), reference.eval()(images))


@pytest.mark.parametrize(
    ("name", "shrink"), [("resnet110", lambda x: x[..., ::2, ::2]), ("resnet110_stochastic", nn.AvgPool2d(2))]
)
def test_a_cifar_resnets_shortcut_has_no_weights(name, shrink):
    x = torch.randn(2, 16, 8, 8)
    expected = torch.cat([shrink(x), torch.zeros(2, 16, 4, 4)], 1)
    torch.testing.assert_close(create_model(name).units[18].shortcut(x), expected)


def layers(unit):
    names = {nn.BatchNorm2d: "BN", nn.ReLU: "ReLU", nn.Conv2d: "conv", nn.Dropout: "dropout"}
    return " ".join(names[type(layer)] for layer in (*unit.entry, *unit.branch))


@pytest.mark.parametrize("family", ["pyramidnet", "preresnet"])
@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("a", "BN ReLU conv BN ReLU conv"),
        ("b", "BN conv BN ReLU conv"),
        ("c", "BN ReLU conv BN ReLU conv BN"),
        ("d", "BN conv BN ReLU conv BN"),
    ],
)
def test_units_of_table_3(family, unit, expected):
    assert layers(create_model(family, depth=8, unit=unit).units[0]) == expected


@pytest.mark.parametrize(("shortcut", "ordinary", "downsampling"), [("a", 0, 1), ("b", 1, 0), ("c", 1, 1), ("d", 0, 0)])
def test_shortcuts_of_table_2(shortcut, ordinary, downsampling):
    network = create_model("pyramidnet", depth=14, shortcut=shortcut)
    projections = [len(list(unit.shortcut.parameters())) for unit in network.units]
    assert projections == [ordinary, ordinary, downsampling, ordinary, downsampling, ordinary]


def test_wrn_dropout_stands_before_every_conv_but_the_first_which_strides():
    unit = create_model("wrn", depth=10, width=1, block="B(1,3,1)", dropout=0.3).units[1]
    assert layers(unit) == "BN ReLU conv BN ReLU dropout conv BN ReLU dropout conv"
    assert [layer.stride[0] for layer in unit.branch if isinstance(layer, nn.Conv2d)] == [2, 1, 1]


@pytest.mark.parametrize(("name", "fan", "uniform"), [("wrn16_4", 1, True), ("pyramidnet164_a48", 0, False)])
def test_initialisation_is_the_papers(name, fan, uniform):
    torch.manual_seed(0)
    network = create_model(name)
    weight = network.units[-2].branch.conv1.weight
    assert weight.shape[0] != weight.shape[1]
    assert weight.std().item() == pytest.approx(math.sqrt(2 / (weight.shape[fan] * weight[0, 0].numel())), rel=0.03)
    scale = network.head.bn.weight
    assert (0.4 < scale.mean() < 0.6 and scale.std() > 0.2) if uniform else (scale == 1).all()
    assert not network.fc.bias.any()
    assert network.fc.weight.abs().max().item() == pytest.approx(network.fc.in_features**-0.5, rel=0.01)


def test_macs():
    assert measure(create_model("resnet18"), 224, 1000).macs == 1_814_073_344


def test_stochastic_depth_drops_whole_branches_and_scales_them_at_test_time():
    network = create_model("resnet", depth=14, stochastic_depth=0.5)
    expected = torch.tensor([1 - 0.5 * j / 6 for j in range(1, 7)])
    torch.manual_seed(0)
    drawn = torch.stack([torch.stack(network.gates()) for _ in range(2000)])
    assert drawn.unique().tolist() == [0, 1]
    torch.testing.assert_close(drawn.mean(0), expected, atol=0.04, rtol=0)
    torch.testing.assert_close(torch.stack(network.eval().gates()), expected)
    x = torch.rand(2, 16, 8, 8)
    assert torch.equal(network.units[0](x, torch.tensor(0.0)), x)


def test_shakedrop_scales_forward_and_backward_independently():
    torch.manual_seed(0)
    x = torch.ones(8, 8, 16, 16, requires_grad=True)
    assert torch.equal(ShakeDrop()(x, torch.tensor(1.0)), x)
    y = ShakeDrop()(x, torch.tensor(0.0))
    y.sum().backward()
    assert [round(value.item(), 1) for value in (y.min(), y.max(), x.grad.min(), x.grad.max())] == [-1, 1, 0, 1]
    assert torch.corrcoef(torch.stack([y.flatten(), x.grad.flatten()]))[0, 1].abs() < 0.03


OPTIONS = {
    "depth": st.integers(-1, 32),
    "width": st.sampled_from([0, 0.3, 0.5, 1, 2, 1000]),
    "alpha": st.sampled_from([-1, 0, 0.5, 3, 10.5]),
    "widening": st.sampled_from(["additive", "multiplicative", "square"]),
    "block": st.sampled_from(["basic", "bottleneck", "B(3)", "B(1,3,1)", "B(5,5)", "3-1"]),
    "unit": st.sampled_from("abcde"),
    "shortcut": st.sampled_from("abcde"),
    "dropout": st.sampled_from([0, 0.3, 1, "lots"]),
    "stochastic_depth": st.sampled_from([0, 0.5, 2]),
    "shakedrop": st.sampled_from([0, 0.5]),
}


@pytest.mark.parametrize("family", ["wrn", "pyramidnet", "preresnet", "resnet"])
@given(data=st.data())
def test_any_setting_steps_or_is_refused_by_name(family, data):
    keys = data.draw(st.lists(st.sampled_from(list(OPTIONS)), max_size=3))
    values = {"depth": 10, "width": 1} if family == "wrn" else {"depth": 20}
    values |= {key: data.draw(OPTIONS[key]) for key in keys}
    try:
        network = create_model(family, 3, **values)
    except UserError as error:
        assert any(f"model.{key}" in str(error) for key in keys)
        return
    network(torch.randn(2, 3, 9, 9)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_networks_load_neither_hydra_nor_tensorboard(finished_run):
    code = (
        f"import sys, wrn_train; wrn_train.create_model('wrn16_4'); wrn_train.load({str(finished_run)!r});"
        "print([name for name in ('hydra', 'tensorboard') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
