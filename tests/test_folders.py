import multiprocessing
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
from helpers import (
    SHORT,
    SMALL_NETWORK,
    assert_same_run,
    contents,
    only_run,
    read_json,
    signal_at,
    source,
    write_images,
)
from PIL import Image
from safetensors.torch import load_file

from wrn_train.data import imagenet
from wrn_train.errors import UserError
from wrn_train.training.trainer import Trainer

SMALL = [*SMALL_NETWORK, *SHORT, "data=folder", "data.root=data", "data.image_size=8", "train.batch_size=4"]
LARGE = ["model=resnet18", "model.width=0.125", *SMALL[len(SMALL_NETWORK) :], "data.image_size=40"]
WNIDS = ("n01", "n02", "n03")


def read(root="data"):
    return source("folder", root).read()


def labelled(split, classes):
    return {split.store[row].name: classes[label] for row, label in zip(split.rows, split.labels, strict=True)}


@pytest.mark.parametrize("name", ["val", "valid", "Test"])
def test_classes_are_matched_by_name_and_clutter_is_passed_over(name):
    write_images("data/train", ("caf\u00e9", "dog", "eel"))
    write_images(f"data/{name}", ("cafe\u0301", "eel"), count=1, seed=1, ending="JPG")
    write_images("data/train", ("__MACOSX", ".ipynb_checkpoints"))
    for clutter in ("dog/Thumbs.db", "dog/._a.png", ".DS_Store"):
        Path("data/train", clutter).touch()
    dataset = read()
    assert dataset.classes == ["caf\u00e9", "dog", "eel"]
    assert (len(dataset.train), dataset.test.labels.tolist(), dataset.sizes.val) == (18, [0, 2], 0)


def test_given_both_val_is_for_tuning_and_test_for_the_result():
    for seed, (name, count) in enumerate((("train", 5), ("val", 2), ("test", 3))):
        write_images(f"data/{name}", count=count, seed=seed)
    assert {name: len(split) for name, split in read().splits.items()} == {"train": 15, "test": 9, "val": 6}


def test_without_a_split_a_fixed_part_is_held_out(cli):
    write_images("data", ("bus", "test", "train"), count=20)
    Path("data/bus/notes.txt").touch()
    before = contents("data")
    out = cli("wrn-train", *SMALL).ok().out
    assert "10% of each class is held out" in out
    assert "notes.txt" in out
    assert contents("data") == before
    dataset = read()
    assert np.bincount(dataset.test.labels).tolist() == [2, 2, 2]
    assert not set(dataset.train.rows) & set(dataset.test.rows)
    assert load_file(only_run() / "preprocessing.safetensors")["mean"].tolist() == pytest.approx([127.5] * 3, abs=2)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda: write_images("data/val", ["yak"]), "yak"),
        (lambda: Path("data/train/empty").mkdir(), "empty"),
        (lambda: write_images("data/valid"), "data.splits"),
        (lambda: shutil.rmtree("data/train"), "no train/"),
        (lambda: Path("data/train/cat/gone.png").symlink_to("nowhere"), "gone.png"),
        (lambda: Path("data/train/cat/bad.png").write_text("x"), "bad.png"),
    ],
)
def test_a_faulty_folder_is_explained(cli, spoil, named):
    write_images("data/train")
    write_images("data/val", seed=1)
    spoil()
    cli("wrn-train", *SMALL).refused(named)


def test_flat_train_and_test_folders_are_not_two_classes(cli):
    write_images("data", ("train", "test"))
    cli("wrn-train", *SMALL).refused("a folder per class")


@pytest.mark.fault
def test_a_run_follows_the_content_of_the_images_and_not_their_place(cli):
    write_images("data")
    cli("wrn-train", *SMALL).ok()
    run = only_run()
    shutil.move("data", "moved")
    assert "Already finished" in cli("wrn-train", *SMALL, "data.root=moved").ok().out
    Image.new("RGB", (9, 9)).save("moved/cat/cat_0_0.png")
    cli("wrn-train", *SMALL, "data.root=moved", f"run.dir={run}").refused("not those")
    assert "Already finished" not in cli("wrn-train", *SMALL, "data.root=moved").ok().out


def test_all_unreadable_images_are_listed_in_one_pass(cli):
    write_images("data", count=30)
    cli("wrn-check-images", "data").ok()
    for name in ("cat/a.png", "eel/b.heic"):
        Path("data", name).write_text("x")
    outcome = cli("wrn-check-images", "data")
    assert outcome.code == 1
    assert [line.split()[4] for line in outcome.out.splitlines()] == ["data/cat/a.png:", "data/eel/b.heic:"]


def test_streamed_resume_is_exact_with_any_number_of_workers(cli):
    write_images("data")
    assert "waiting for data" in cli("wrn-train", *LARGE, "data.workers=0", "run.dir=whole").ok().out
    with signal_at(6):
        cli("wrn-train", *LARGE, "data.workers=2", "run.dir=parts")
    cli("wrn-train", *LARGE, "data.workers=1", "run.dir=parts").ok()
    assert_same_run("whole", "parts")
    assert not multiprocessing.active_children()


@pytest.mark.fault
def test_a_dead_worker(cli, monkeypatch):
    write_images("data", count=20)
    words, train = [*LARGE, "data.workers=2", "run.checkpoint_seconds=0"], Trainer.train_step

    def killing(self, batch):
        train(self, batch)
        if self.train_metrics.sums[0] == 12:
            multiprocessing.active_children()[0].kill()

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", killing)
        cli("wrn-train", *words, "run.dir=parts").refused("worker died", "data.workers")
    cli("wrn-train", *words, "run.dir=parts").ok()
    cli("wrn-train", *words, "run.dir=whole").ok()
    assert_same_run("whole", "parts")


def test_a_batch_of_one_image_at_one_pixel_is_refused(cli):
    write_images("data")
    cli("wrn-train", *LARGE, "data.image_size=32", "train.batch_size=7", "train.drop_last=false").refused(
        "train.drop_last=true"
    )


def write_imagenet(layout):
    """Three training classes, and a validation image for each of four."""
    base = Path(layout, "ILSVRC/Data/CLS-LOC" if layout == "kaggle" else "")
    write_images(base / "train", WNIDS, ending="JPEG")
    truth = ["n03", "n09", "n01", "n02"]
    for number, wnid in enumerate(truth, start=1):
        place = base / "val" / (wnid if layout == "folders" else "")
        place.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30, 20), (50 * number, 0, 0)).save(place / f"ILSVRC2012_val_{number:08d}.JPEG")
    if layout == "kaggle":
        lines = [f"ILSVRC2012_val_{n:08d},{wnid} 1 2 3 4 {wnid} 5 6 7 8 " for n, wnid in enumerate(truth, start=1)]
        Path(layout, imagenet.SOLUTION).write_text("\n".join(["ImageId,PredictionString", *lines[::-1], ""]))
        Path(layout, imagenet.SYNSETS).write_text("n01 tench, Tinca tinca\nn02 goldfish\nn03 shark\n")
    if layout == "official":
        devkit = Path(imagenet.DEVKIT, "data")
        devkit.mkdir(parents=True)
        synsets = [(1, "n02", "goldfish"), (2, "n09", "hen"), (3, "n03", "shark"), (4, "n01", "tench, Tinca tinca")]
        fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O")]
        scipy.io.savemat(devkit / imagenet.META, {"synsets": np.array(synsets, fields)})
        (devkit / imagenet.GROUND_TRUTH).write_text("3\n2\n4\n1\n")
        with tarfile.open(f"{layout}/{imagenet.DEVKIT}.tar.gz", "w:gz") as archive:
            archive.add(imagenet.DEVKIT)
        shutil.rmtree(imagenet.DEVKIT)
    return Path(layout).absolute()


VAL = {f"ILSVRC2012_val_0000000{number}.JPEG": wnid for number, wnid in ((1, "n03"), (3, "n01"), (4, "n02"))}


def test_imagenets_layouts_give_the_same_data_set():
    roots = [write_imagenet(layout) for layout in ("folders", "kaggle", "official")]
    datasets = [
        source("imagenet", root).read() for root in (*roots, roots[1] / "ILSVRC", roots[1] / "ILSVRC/Data/CLS-LOC")
    ]
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    assert all(labelled(dataset.test, WNIDS) == VAL for dataset in datasets)
    assert all(dataset.titles == ["tench", "goldfish", "shark"] for dataset in datasets[1:])


@pytest.mark.parametrize(
    "saved", [lambda t: "\ufeff" + t, lambda t: t.replace("\n", "\r\n"), lambda t: t.replace("\n", "\n\n")]
)
def test_the_label_csv_as_people_save_it(saved):
    path = write_imagenet("kaggle") / imagenet.SOLUTION
    path.write_bytes(saved(path.read_text()).encode())
    assert labelled(imagenet.read_val(path.parent, WNIDS), WNIDS) == VAL


def test_a_val_image_without_a_label_is_named():
    path = write_imagenet("kaggle") / imagenet.SOLUTION
    path.write_text(path.read_text().replace("00000003", "00000005"))
    with pytest.raises(UserError, match=r"val_00000003\.JPEG has no label"):
        imagenet.read_val(path.parent, WNIDS)


def test_imagenet_is_listed_again_only_when_it_changes(monkeypatch):
    root = write_imagenet("folders")
    source("imagenet", root)
    listed, list_classes = [], imagenet.list_classes
    monkeypatch.setattr(imagenet, "list_classes", lambda f, c: listed.append(f.name) or list_classes(f, c))
    assert (source("imagenet", root).sizes.train, listed) == (18, ["val"])
    (root / "train/n01/n01_0_0.JPEG").unlink()
    os.utime(root / "train/n01", (1, 1))  # on a file system with a coarse clock, too
    assert source("imagenet", root).sizes.train == 17


@pytest.mark.parametrize("words", [LARGE, [*SMALL, "data.image_size=32"]], ids=["large", "32x32"])
def test_an_imagenet_subset_trains_as_a_departure(cli, words):
    cli("wrn-train", *words, "data=imagenet", f"data.root={write_imagenet('kaggle')}").ok()
    assert "a subset of ImageNet: 3 classes, 18 and 3 images" in read_json(only_run())["departures"]


def test_an_unreadable_image_in_mid_run_is_named_and_the_run_resumes_once_it_is_mended(cli):
    words = [*LARGE, "data=imagenet", f"data.root={write_imagenet('folders')}"]
    cli("wrn-train", *words, "run.dir=whole").ok()
    victim = Path("folders/val/n02/ILSVRC2012_val_00000004.JPEG")
    sound = victim.read_bytes()
    victim.write_bytes(sound[:100])
    cli("wrn-train", *words, "run.dir=parts").refused(str(victim), "wrn-check-images")
    victim.write_bytes(sound)
    assert "after 5 of its steps" in cli("wrn-train", *words, "run.dir=parts").ok().out
    assert_same_run("whole", "parts")


def test_imagenet_is_known_by_its_pixels_wherever_it_is(cli):
    words = [*SMALL, "data=imagenet", "data.root=folders"]
    write_imagenet("folders")
    cli("wrn-train", *words).ok()
    run = only_run()
    shutil.copytree("folders", "copy")
    assert "Already finished" in cli("wrn-train", *words, "data.root=copy").ok().out
    Image.new("RGB", (20, 14)).save("copy/train/n01/n01_0_0.JPEG")
    cli("wrn-train", *words, "data.root=copy").refused("not those", "run.tag")

    for path in Path("folders").rglob("*.JPEG"):
        Image.open(path).rotate(180).point(lambda value: value // 2).save(path)
    cli("wrn-train", *words).refused("not those")
    assert "not the run's own" in cli("wrn-eval", run).ok().err
    cli("wrn-train", *words, "run.dir=edited").ok()
    assert read_json("edited")["weights_digest"] != read_json(run)["weights_digest"]


def test_streaming_works_without_room_in_shared_memory(cli, monkeypatch):
    def no_room(tensor):
        raise RuntimeError("unable to allocate shared memory(shm): No space left on device (28)")

    write_images("data")
    cli("wrn-train", *LARGE, "data.workers=0", "run.dir=alone").ok()
    monkeypatch.setattr(torch.Tensor, "share_memory_", no_room)  # forked workers inherit these
    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", lambda _: os._exit(1))
    cli("wrn-train", *LARGE, "data.workers=2", "run.dir=piped").ok()
    assert_same_run("alone", "piped")
