import shutil
from pathlib import Path

import pytest
from helpers import SHORT, SMALL_DATA, assert_same_run, only_run, read_json, signal_at, write_images

import wrn_train
from wrn_train.errors import UserError

NETWORK = """\
import random
from pathlib import Path
from torch import nn
from my_layers import activation

Path("imported").touch()


class Net(nn.Module):
    def __init__(self, num_classes, width):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), activation(), nn.Dropout(0.2))
        self.out = nn.Linear(width * 36, num_classes)

    def forward(self, x):
        return self.out(self.body(x).view(len(x), -1)) * (1 + self.training * random.random())
"""
WORDS = ["--config-dir", "mine", "model=net", *SMALL_DATA, *SHORT]


@pytest.fixture(autouse=True)
def own_files():
    Path("mine/model").mkdir(parents=True)
    Path("mine/net.py").write_text(NETWORK)
    Path("mine/my_layers.py").write_text("from torch.nn import ReLU as activation\n")
    Path("mine/model/net.yaml").write_text("factory: net.py:Net\nargs: {width: 4}\nrecipe: pyramidnet\n")


def test_it_trains_and_resumes_exactly_even_if_it_needs_contiguous_tensors(cli):
    outcome = cli("wrn-train", *WORDS, "run.dir=whole").ok()
    assert "Going on without speed.channels_last" in outcome.err
    assert "pyramidnet for synthetic, with its CIFAR-10 settings" in outcome.out
    with signal_at(3):
        cli("wrn-train", *WORDS, "run.dir=parts")
    cli("wrn-train", *WORDS, "run.dir=parts", "speed.channels_last=true").refused("view()")
    shutil.rmtree("mine")
    cli("wrn-train", "resume=parts", "allow_code=true").ok()
    assert_same_run("whole", "parts")


def test_an_edit_never_gives_a_stale_result(cli):
    cli("wrn-train", *WORDS).ok()
    assert "Already finished" in cli("wrn-train", *WORDS).ok().out
    for file, old, new in (("net.py", "0.2", "0.3"), ("my_layers.py", "ReLU", "Tanh")):
        Path("mine", file).write_text(Path("mine", file).read_text().replace(old, new))
        cli("wrn-train", *WORDS).ok()
    cli("wrn-train", *WORDS, "model.args.width=5").ok()
    assert len({read_json(path.parent)["weights_digest"] for path in Path("runs").rglob("result.json")}) == 4
    assert cli("wrn-report").ok().out.count("Net args") == 4


def test_a_folders_code_runs_only_when_allowed(cli):
    cli("wrn-train", *WORDS).ok()
    run, image = only_run(), next(write_images("photos").rglob("*.png"))
    # Changed, so that it is not the module that this process has imported already.
    (run / "code/net.py").write_text(NETWORK + "\n")
    Path("imported").unlink()
    for words in (["wrn-eval", run], ["wrn-predict", run, image], ["wrn-export", run], ["wrn-lesion", run]):
        cli(*words).refused("--allow-code")
    cli("wrn-train", f"resume={run}", "train.epochs=3").refused("allow_code=true")
    cli("wrn-train", f"init_from={run}").refused("model=")
    cli("wrn-report").ok()
    with pytest.raises(UserError, match="allow_code=True"):
        wrn_train.load(run)
    assert not Path("imported").exists()
    assert f"{read_json(run)['test_error']:.2f}%" in cli("wrn-eval", run, "--allow-code").ok().out
    assert Path("imported").exists()


def test_init_from_finds_the_head(cli):
    cli("wrn-train", *WORDS, "run.dir=first").ok()
    data = ["data=folder", f"data.root={write_images('data')}", "data.image_size=8", "train.batch_size=4"]
    assert "new head" in cli("wrn-train", *WORDS[:3], *SHORT, *data, "init_from=first").ok().out


@pytest.mark.parametrize(
    ("word", "named"),
    [
        ("model.factory=none.py:Net", "none.py"),
        ("model.factory=net.py:Other", "Other"),
        ("model.factory=net.Net", "FILE.py:FUNCTION"),
        ("model.args.height=1", "height"),
        ("model.depth=10", "no effect"),
        ("data.image_size=16", "[2, 3, 16, 16]"),
    ],
)
def test_mistakes_are_named(cli, word, named):
    cli("wrn-train", *WORDS, word).refused(named)


def test_a_file_in_the_arguments_counts_by_content(cli):
    Path("mine/net.py").write_text(NETWORK.replace("num_classes, width", "num_classes, width, prior"))
    for content, expected in (("one", "Finished"), ("one", "Already finished"), ("two", "Finished")):
        Path("prior.txt").write_text(content)
        assert expected in cli("wrn-train", *WORDS, "model.args.prior=prior.txt").ok().out
    report = cli("wrn-report").ok().out
    assert "model.files" in report
    assert "init." not in report


def test_further_outputs_in_training_are_explained(cli):
    Path("mine/net.py").write_text(NETWORK.replace("return self.out", "return (x, x) if self.training else self.out"))
    cli("wrn-train", *WORDS).refused("In training", "tuple")


def test_a_runs_config_runs_its_code_only_when_allowed(cli):
    cli("wrn-train", *WORDS, "run.dir=first").ok()
    shutil.rmtree("mine")
    cli("wrn-train", "-cp", "first").refused("allow_code=true")
    cli("wrn-train", "-cp", "first", "allow_code=true").ok()
    assert_same_run("first", only_run())
