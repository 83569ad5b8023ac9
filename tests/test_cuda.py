"""What only a GPU can show. scripts/gpu_check runs these."""

import subprocess
import sys

import pytest
import torch
from helpers import SMALL_DATA, TRAIN, assert_same_run, read_json, signal_at, write_images
from steps import PYRAMID, VARIANTS, drive, make_trainer, start_up, started

from wrn_train.speed import compilation
from wrn_train.training import hardware

pytestmark = pytest.mark.cuda
RUN = ["model=pyramidnet", "model.depth=14", "model.dropout=0.2", *SMALL_DATA, "train.epochs=3", "train.batch_size=16"]


@pytest.fixture(autouse=True)
def deterministic():
    hardware.choose_device("cuda")
    hardware.configure(True)
    yield
    hardware.configure(False)


def skip_without(precision):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("no native bf16")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_replay_equals_eager(variant, precision):
    skip_without(precision)
    options = {"device": "cuda:0", "precision": precision, "padding": "off" if variant == "wrn" else "on"}
    replayed, ordinary = (make_trainer(VARIANTS[variant], graph=graph, **options) for graph in ("on", "off"))
    torch.testing.assert_close(drive(replayed, 12), drive(ordinary, 12), rtol=0, atol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.1)])
def test_compiled_units_in_a_graph_train_as_eager_ones(precision, tolerance, monkeypatch):
    monkeypatch.setattr(compilation, "MAX_WHOLE_UNITS", 0)

    def never_skip_a_step(trainer):
        trainer.scaler = torch.amp.GradScaler(init_scale=256, enabled=precision == "fp16")

    states = []
    for wanted in ("on", "off"):
        switches = {"padding": "on", "graph": wanted, "compile": wanted}
        start = start_up(PYRAMID | {"model__depth": 8}, device="cuda:0", precision=precision, **switches)
        states.append(drive(started(start, never_skip_a_step), 3)["model"])
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance / 5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_resume_is_exact(cli, precision):
    skip_without(precision)
    words = [*RUN, f"precision={precision}", "deterministic=true", "speed.graph=true", "speed.check=false"]
    cli("wrn-train", *words, "run.dir=whole").ok()
    with signal_at(7, "set_rates"):
        assert cli("wrn-train", *words, "run.dir=parts").code == 143
    cli("wrn-train", *words, "run.dir=parts").ok()
    assert_same_run("whole", "parts")
    assert read_json("parts")["speed"]["padding"]


def test_streamed_batches_equal_resident_ones(cli):
    for resident in ("true", "false"):
        cli("wrn-train", *RUN, "deterministic=true", f"speed.resident={resident}", f"run.dir={resident}").ok()
    assert_same_run("true", "false")


def test_decoded_batches_reach_a_graph(cli):
    words = ["model=resnet18", "data=folder", f"data.root={write_images('images', count=12)}", "data.image_size=64"]
    words += ["train.epochs=2", "train.batch_size=8", "deterministic=true"]
    cli("wrn-train", *words, "speed.graph=true", "data.workers=2", "run.dir=replayed").ok()
    cli("wrn-train", *words, "speed.graph=false", "data.workers=0", "run.dir=eager").ok()
    assert_same_run("replayed", "eager")


def test_the_check_passes_and_neither_it_nor_the_short_batch_nor_evaluation_adds_much_memory():
    words = ["model=pyramidnet110_a84", "data=synthetic", "train.epochs=2", "data.train_size=376", "deterministic=true"]
    least = ["train.drop_last=true", "data.test_size=10", "speed.check=false"]
    for name, changes in (("least", least), ("usual", [])):
        subprocess.run([*TRAIN, *words, *changes, f"run.dir={name}"], check=True)
    assert read_json("usual")["speed_checked"] == ["padding", "channels_last", "graph"]
    assert read_json("usual")["peak_gpu_bytes"] < 1.15 * read_json("least")["training_peak_gpu_bytes"]


def test_a_broken_capture_restarts_without_graphs():
    plant = (
        "import sys, torch; from wrn_train.training.trainer import Trainer; from wrn_train.cli.train import main\n"
        "step = Trainer.train_step\n"
        "def train_step(self, batch):\n"
        "    step(self, batch)\n"
        "    if torch.cuda.is_current_stream_capturing(): batch.labels.sum().item()\n"
        "Trainer.train_step = train_step; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", plant, *RUN, "run.dir=run"], check=True)
    assert list(read_json("run")["speed_dropped"]) == ["graph"]
