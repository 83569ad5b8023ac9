import errno
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import (
    SHORT,
    SMALL_DATA,
    TINY,
    TRAIN,
    Outcome,
    assert_same_run,
    contents,
    metrics,
    only_run,
    read_json,
    settings_for,
    signal_at,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wrn_train import create_model
from wrn_train.models.cost import cost_of
from wrn_train.runs.checkpoint import CheckpointWriter
from wrn_train.runs.folder import RunFolder
from wrn_train.training import compilation
from wrn_train.training.engine import Engine

PYRAMID = ["model=pyramidnet", "model.depth=8", "model.alpha=5", *SMALL_DATA, *SHORT]
KINDS = {
    "dropout": [*TINY, "model.dropout=0.3", "data.val_size=20"],
    "zca in fp16": [*TINY, "data.preprocessing=zca", "precision=fp16"],
    "stochastic depth, streamed": [*PYRAMID, "model.stochastic_depth=0.5", "speed.resident=false"],
    "modern, padded": [
        *PYRAMID,
        *["recipe=modern", "model.shakedrop=0.5", "augment.mixup=1", "augment.cutmix=1", "speed.padding=true"],
    ],
}


def board(run):
    return EventAccumulator(str(run), purge_orphaned_data=False).Reload()


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def test_the_demo_learns_and_says_that_it_is_synthetic(cli):
    out = cli("wrn-train", "experiment=demo", "device=cpu").ok().out
    assert "synthetic" in out
    errors = [row["test_error"] for row in metrics(only_run())]
    assert errors[-1] < min(15, errors[0])


def test_what_a_run_leaves(finished_run):
    names = {path.name.partition(".tfevents")[0] for path in finished_run.iterdir()}
    assert names - {".lock"} == {
        *("config.yaml", "run.json", "metrics.csv", "events.out", "train.log", "checkpoint.pt"),
        *("model.safetensors", "result.json", "classes.json", "preprocessing.safetensors"),
    }
    rows, result = metrics(finished_run, timings=True), read_json(finished_run)
    assert [row["epoch"] for row in rows] == [1, 2]
    for key in ("test_error", "test_top5_error", "val_error"):
        assert result[key] == rows[-1][key]
    assert (result["epochs"], result["train_images"], result["test_images"]) == (2, 70, 30)
    assert "train.epochs=2 (recipe: 200)" in result["departures"]
    assert read_json(finished_run, "run.json")["state"] == "finished"
    assert torch.load(finished_run / "checkpoint.pt", weights_only=True)["format"] == 1
    create_model("wrn", depth=10, width=0.5).load_state_dict(weights(finished_run))
    assert "MACs" in (finished_run / "train.log").read_text()
    events = board(finished_run)
    assert {"train/loss", "train/lr", "test/error", "val/error", "speed/images_per_second"} < {
        *events.Tags()["scalars"]
    }
    assert events.Scalars("result/test_error")[0].value == pytest.approx(result["test_error"])
    assert events.Tags()["images"] == ["train_samples"]
    assert events.PluginTagToContent("hparams")


def test_a_finished_run_is_reported_and_left_alone(tiny):
    tiny().ok()
    before = contents("runs")
    again = tiny().ok().out
    assert "Already finished" in again
    assert "has changed" not in again
    assert contents("runs") == before
    edit_json(only_run() / "run.json", lambda record: record["sessions"][0]["versions"].update(code="other"))
    assert "code of wrn-train has changed" in tiny().ok().out
    tiny("run.tag=again").ok()
    assert_same_run(*(path.parent for path in Path("runs").rglob("result.json")))


@pytest.mark.parametrize("kind", KINDS)
def test_resume_is_exact(cli, kind):
    cli("wrn-train", *KINDS[kind], "run.dir=whole").ok()
    for call, method, number in (
        (2, "train", signal.SIGINT),
        (1, "evaluate", signal.SIGTERM),
        (3, "train", signal.SIGHUP),
    ):
        with signal_at(call, method, number):
            assert cli("wrn-train", *KINDS[kind], "run.dir=parts").code == 128 + number
        assert read_json("parts", "run.json")["state"] == "interrupted"
    assert "Resuming in epoch 2, after 3" in cli("wrn-train", "resume=parts").ok().out
    assert_same_run("whole", "parts")
    assert [event.step for event in board("parts").Scalars("test/error")] == [1, 2]


@pytest.mark.fault
def test_a_crash_before_any_one_rename_loses_nothing(tiny, monkeypatch):
    words = ["data.train_size=16", "run.checkpoint_seconds=0"]
    rename, renames, fatal = Path.replace, [], [0]

    def dying(self, target):
        renames.append(target)
        if 0 < fatal[0] <= len(renames):
            raise OSError(errno.EIO, "the machine is gone")
        return rename(self, target)

    tiny(*words, "run.dir=whole").ok()
    monkeypatch.setattr(Path, "replace", dying)
    tiny(*words, "run.dir=counted").ok()
    assert len(renames) > 15
    for number in range(1, len(renames) + 1):
        renames.clear()
        fatal[0] = number
        tiny(*words, f"run.dir=crash{number}").refused("the machine is gone")
        fatal[0] = 0
        tiny(*words, f"run.dir=crash{number}").ok()
        assert_same_run("whole", f"crash{number}")
        assert [event.step for event in board(f"crash{number}").Scalars("test/error")] == [1, 2]


def test_a_run_resumes_with_padding_switched(cli):
    cli("wrn-train", *PYRAMID, "run.dir=plain", "speed.padding=false").ok()
    with signal_at(3):
        cli("wrn-train", *PYRAMID, "run.dir=mixed", "speed.padding=true")
    assert "speed.padding true -> false" in cli("wrn-train", "resume=mixed", "speed.padding=false").ok().err
    torch.testing.assert_close(weights("mixed"), weights("plain"), rtol=1e-3, atol=1e-4)
    assert "speed.padding" in read_json("mixed")["changes"][0]


@pytest.fixture
def stopped(tiny):
    """An unfinished run with two checkpoints, beside its uninterrupted twin."""
    tiny("run.dir=whole").ok()
    with signal_at(6):
        tiny("run.dir=run", "run.checkpoint_seconds=0")
    return Path("run")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    largest = max(torch.load(path)["model"].values(), key=torch.numel)
    content[content.index(largest.numpy().tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 1000)])
@pytest.mark.fault
def test_a_damaged_checkpoint_gives_way_to_the_previous_one(tiny, stopped, damage):
    damage(stopped / "checkpoint.pt")
    assert "using the previous checkpoint" in tiny("run.dir=run").ok().err
    assert "is damaged" in (stopped / "train.log").read_text()
    assert_same_run("whole", stopped)


@pytest.mark.fault
def test_two_damaged_checkpoints_stop_the_run(tiny, stopped):
    for path in stopped.glob("checkpoint*"):
        os.truncate(path, 1000)
    before = contents(stopped)
    tiny("run.dir=run").refused("damaged", "delete")
    assert contents(stopped) == before


def test_a_checkpoint_cannot_run_code(tiny, stopped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"format": 1, "model": Payload()}, stopped / "checkpoint.pt")
    tiny("run.dir=run").ok()
    assert not Path("ran").exists()


@pytest.mark.fault
def test_a_full_disk(tiny, stopped):
    before = (stopped / "checkpoint.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        outcome = tiny("run.dir=run", "run.checkpoint_seconds=0")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    outcome.refused("disk is full", "checkpoint.pt")
    assert (stopped / "checkpoint.pt").read_bytes() == before
    tiny("run.dir=run").ok()
    assert_same_run("whole", stopped)


@pytest.mark.fault
def test_a_read_only_folder_can_be_read_and_not_resumed(stopped):
    # Permissions bind root only once it has given up the right to override them.
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    for path in (*stopped.iterdir(), stopped):
        path.chmod(0o555)
    before = contents(stopped)
    done = subprocess.run([*bound, *TRAIN, "resume=run"], capture_output=True, text=True)
    Outcome(done.returncode, done.stdout, done.stderr).refused("Permission denied", "writable")
    subprocess.run([*bound, TRAIN[0], "-c", "import wrn_train; wrn_train.load('run')"], check=True)
    assert contents(stopped) == before
    stopped.chmod(0o755)


@pytest.mark.fault
def test_the_same_command_twice(tiny, stopped):
    before = contents(stopped)
    with RunFolder(stopped).locked():
        tiny("run.dir=run").refused("in use by another process")
    assert contents(stopped) == before


@pytest.mark.parametrize(("change", "named"), [("optim.lr=0.2", "optim.lr=0.2 (it has 0.1)"), ("seed=1", "seed=1")])
@pytest.mark.fault
def test_other_settings_under_an_existing_folder(tiny, stopped, change, named):
    before = contents(stopped)
    tiny("run.dir=run", change).refused(named, "resume=")
    assert contents(stopped) == before


def test_a_folder_of_other_files_is_not_overwritten(tiny):
    Path("metrics.csv").write_text("mine")
    tiny("run.dir=.").refused("metrics.csv")
    assert Path("metrics.csv").read_text() == "mine"


@pytest.mark.fault
def test_a_newer_format_is_refused_by_every_command(cli, tiny, stopped):
    edit_json(stopped / "run.json", lambda record: record.update(format=2))
    for outcome in (tiny("run.dir=run"), cli("wrn-train", "resume=run"), cli("wrn-eval", "run")):
        outcome.refused("format 2", "Upgrade")
    assert "Upgrade" in cli("wrn-report", ".").ok().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_run_does_not_slip_onto_a_cpu(cli, stopped):
    edit_json(stopped / "run.json", lambda record: record["sessions"][0].update(device="cuda", precision="bf16"))
    cli("wrn-train", "resume=run", "device=auto").refused("GPU", "device=cpu")
    assert "precision bf16 -> fp32" in cli("wrn-train", "resume=run", "device=cpu").ok().err


@pytest.mark.parametrize(("tensor", "named"), [("fc.weight", "training loss"), ("head.bn.running_var", "BN statistic")])
def test_divergence_keeps_the_last_good_checkpoint(tiny, cli, stopped, monkeypatch, tensor, named):
    before, train = (stopped / "checkpoint.pt").read_bytes(), Engine.train

    def poisoned(self, batch):
        self.step.network.state_dict()[tensor].fill_(torch.inf)
        train(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "train", poisoned)
        tiny("run.dir=run", "run.checkpoint_seconds=0").refused("diverged in epoch 2", named)
    assert read_json(stopped, "run.json")["state"] == "diverged"
    assert (stopped / "checkpoint.pt").read_bytes() == before
    tiny("run.dir=run").refused("diverged before")
    cli("wrn-train", "resume=run").ok()
    assert_same_run("whole", stopped)


def test_out_of_memory_names_micro_batches(tiny, monkeypatch):
    def too_large(self, batch):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Engine, "train", too_large)
    tiny().refused("train.micro_batches=2")
    assert read_json(only_run(), "run.json")["state"] == "failed"


@pytest.mark.parametrize(("cost", "interval"), [(0.001, 3), (1.5, 100), (60, 540)])
def test_checkpoints_are_paced_by_their_cost(cost, interval):
    writer = CheckpointWriter(RunFolder("run"), 0, None)
    writer.cost = cost
    assert writer.interval == pytest.approx(interval)


@pytest.mark.parametrize("place", ["runs/first/seed0", "runs/named"])
def test_extending_forks_and_equals_one_long_run(tiny, cli, finished_run, place):
    original = shutil.copytree(finished_run, place)
    before = contents(original)
    cli("wrn-train", f"resume={original}", "train.epochs=3").ok()
    assert contents(original) == before
    (fork,) = Path("runs").glob("*extended*/seed0")
    assert "extended from 2 to 3 epochs" in read_json(fork)["departures"]
    tiny("data.val_size=20", "train.epochs=3", "schedule.milestones=[0.6,1.2,1.6]", "run.dir=long").ok()
    assert_same_run(fork, "long")
    assert "Already finished" in cli("wrn-train", f"resume={original}", "train.epochs=3").ok().out


@pytest.mark.parametrize(
    ("word", "named"), [("train.epochs=1", "extended"), ("optim.lr=1", "init_from"), ("model=wrn", "resume")]
)
def test_what_resume_refuses(cli, finished_run, word, named):
    cli("wrn-train", f"resume={finished_run}", word).refused(named)


def test_a_cosine_run_is_not_extended(tiny, cli):
    tiny("schedule.kind=cosine", "run.dir=run").ok()
    cli("wrn-train", "resume=run", "train.epochs=9").refused("cosine", "init_from")


def test_the_format_1_fixture_evaluates_reports_and_resumes(cli):
    runs = shutil.copytree(Path(__file__).parent / "fixtures" / "format1", "runs")
    finished, unfinished = Path(runs, "finished"), Path(runs, "unfinished")
    error = read_json(finished)["test_error"]
    figures = json.loads(cli("wrn-eval", finished, "--json").ok().out)
    assert (figures["test_error"], figures["own_test_set"]) == (error, True)
    assert f"{error:.2f}" in cli("wrn-report", finished).ok().out
    assert "1 unfinished" in cli("wrn-report", unfinished).ok().out
    cli("wrn-train", f"resume={unfinished}").ok()
    torch.testing.assert_close(weights(unfinished), weights(finished), rtol=1e-3, atol=1e-4)
    cli("wrn-train", f"resume={finished}", "train.epochs=3", "run.dir=longer").ok()
    assert metrics("longer")[:2] == metrics(finished)


def test_a_terminal_gets_a_bar():
    reader, terminal = pty.openpty()
    command = [*TRAIN, *TINY, "data.train_size=2560", "train.batch_size=4"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | {"COLUMNS": "120"}) as process:
        os.close(terminal)
        shown = b""
        while b"img/s" not in shown.rpartition(b"%|")[2] or b"%|" not in shown:
            shown += os.read(reader, 4096)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert all(word in shown.rpartition(b"%|")[2] for word in (b"loss", b"error", b"left"))


def test_inductor_trains_as_eager_does_and_fills_the_cache(cli):
    words = [*PYRAMID, "data.train_size=32", "data.image_size=10"]  # the last unit pools a map of 5 x 5
    cli("wrn-train", *words, "run.dir=eager").ok()
    cli("wrn-train", *words, "run.dir=compiled", "speed.compile=true").ok()
    assert [read_json(run)["speed"]["compile"] for run in ("eager", "compiled")] == [False, True]
    torch.testing.assert_close(weights("compiled"), weights("eager"), rtol=1e-3, atol=1e-4)
    assert list(Path(os.environ["WRN_TRAIN_CACHE"], "inductor").rglob("*.so"))


def test_without_a_compiler_auto_still_trains():
    eager_when_needed = (
        "import sys; from wrn_train.training import compilation; compilation.repays = lambda *_: True;"
        "from wrn_train.cli.train import main; sys.exit(main())"
    )
    environment = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(Path("cold").absolute())}
    command = [TRAIN[0], "-c", eager_when_needed, *TINY, "run.dir=run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr.count("\n") == done.stderr.count("Going on without speed.compile") == 1
    assert read_json("run")["speed"]["compile"] is False


@pytest.mark.parametrize("model", ["wrn28_10", "wrn40_2", "pyramidnet110_a48", "pyramidnet272_a200"])
def test_auto_compiles_a_whole_recipe_and_not_a_trial(model):
    settings = settings_for(model)
    cost, cuda = cost_of(settings.model, 32, 10), torch.device("cuda")
    choices = [compilation.repays(settings.model, cost, 50_000 * n, cuda, 1, True) for n in (2, settings.train.epochs)]
    assert choices == [False, True]
