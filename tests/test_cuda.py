"""What only a GPU can show. scripts/gpu_check runs these."""

import subprocess
import sys

import pytest
import torch
from helpers import SMALL_DATA, assert_same_run, read_json, signal_at, write_images
from steps import PYRAMID, VARIANTS, drive, make_engine, make_step

from wrn_train.training import compilation, hardware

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
    options = {"device": "cuda:0", "precision": precision, "padding": variant != "wrn"}
    engine = make_engine(make_step(VARIANTS[variant], **options), graph="on")
    engine.start()
    expected = drive(make_engine(make_step(VARIANTS[variant], **options)), 12)
    torch.testing.assert_close(drive(engine, 12), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.1)])
def test_compiled_units_in_a_graph_train_as_eager_ones(precision, tolerance, monkeypatch):
    monkeypatch.setattr(compilation, "MAX_WHOLE_UNITS", 0)
    states = []
    for wanted in ("on", "off"):
        step = make_step(PYRAMID | {"model__depth": 8}, device="cuda:0", precision=precision, padding=True)
        step.scaler = torch.amp.GradScaler(init_scale=256, enabled=precision == "fp16")  # neither may skip a step
        engine = make_engine(step, graph=wanted, compile=wanted)
        engine.start()
        states.append(drive(engine, 3)["model"])
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance / 5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_resume_is_exact(cli, precision):
    skip_without(precision)
    words = [*RUN, f"precision={precision}", "deterministic=true", "speed.graph=true"]
    cli("wrn-train", *words, "run.dir=whole").ok()
    with signal_at(7):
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


def test_the_short_batch_does_not_double_memory(cli):
    words = ["model=pyramidnet110_a84", "data=synthetic", "train.epochs=2", "data.train_size=376", "deterministic=true"]
    peaks = []
    for drop in ("true", "false"):
        subprocess.run(
            [sys.executable, "-m", "wrn_train", *words, f"train.drop_last={drop}", f"run.dir={drop}"], check=True
        )
        peaks.append(read_json(drop)["peak_gpu_bytes"])
    assert peaks[1] < 1.4 * peaks[0]


def test_a_broken_capture_restarts_without_graphs():
    plant = (
        "import sys, torch; from wrn_train.training.step import Step; from wrn_train.cli.train import main\n"
        "update = Step._update\n"
        "def planted(self):\n"
        "    update(self)\n"
        "    if torch.cuda.is_current_stream_capturing(): self.lr.item()\n"
        "Step._update = planted; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", plant, *RUN, "run.dir=run"], check=True)
    assert read_json("run")["speed"]["graph"] is False
