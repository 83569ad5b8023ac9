#!/usr/bin/env python3
"""Time wrn-train beside the two baselines of baselines.py, in one run, on whatever device is here.

Each contender trains in a fresh process. An epoch's time includes evaluation, and is the median of all epochs
but the first and the last. Start-up is the process's time outside its epochs, plus what the first epoch takes
beyond the median. Without --cifar100 and --imagenet, the images are random.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import benchmark_inputs
import sample_data
import torch
from tabulate import tabulate

from wrn_train.config.resolve import default_root
from wrn_train.config.settings import Settings
from wrn_train.data.shards import batch_sizes
from wrn_train.launch.arguments import parse
from wrn_train.launch.compose import composer
from wrn_train.models.cost import cost_of
from wrn_train.runs.folder import RunFolder
from wrn_train.training import hardware

# Training images in an epoch on a CPU. A GPU gets whole epochs of CIFAR-100, and 50 batches of ImageNet.
TRAINING = {
    "wrn10_1": 6400,
    "wrn16_4": 768,
    "wrn40_2": 768,
    "wrn28_10": 256,
    "pyramidnet110_a48": 384,
    "pyramidnet110_a270": 128,
    "pyramidnet272_a200": 64,
    "wrn50_2": 32,
}
CPU_BATCH_SIZES = {"pyramidnet272_a200": 64, "wrn50_2": 16}  # the recipes' do not fit in a small machine's memory
INPUTS = ("batches", "modern", "decoding", "evaluation", "prediction")
Result = dict[str, Any]


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.device = hardware.choose_device(options.device)
        self.cuda = self.device.type == "cuda"
        self.deadline = time.monotonic() + options.seconds
        self.complete = True

    @cached_property
    def cifar100(self) -> Path:
        return self.options.cifar100 or sample_data.random_cifar100(self.scratch / "cifar100")

    @cached_property
    def photos(self) -> Path:
        return self.options.imagenet or sample_data.random_photos(self.scratch / "photos")

    @cached_property
    def peak_flops(self) -> float:
        """The better of a large matrix product and a large conv: the floor is the network at this rate."""
        hardware.keep_freed_memory(self.device)
        side, images, dtype = (8192, 512, torch.float16) if self.cuda else (2048, 8, torch.float32)
        matrix, maps, kernels = (
            torch.randn(shape, dtype=dtype, device=self.device)
            for shape in ((side, side), (images, 32, 32, 256), (256, 3, 3, 256))
        )
        maps, kernels = maps.permute(0, 3, 1, 2), kernels.permute(0, 3, 1, 2)

        def rate(macs: int, work: Callable[[], torch.Tensor]) -> float:
            return benchmark_inputs.rate(2 * 30 * macs, lambda: deque((work() for _ in range(30)), 1)[0].max().item())

        conv = rate(maps.numel() * 256 * 9, lambda: torch.conv2d(maps, kernels, padding=1))
        return max(conv, rate(side**3, lambda: matrix @ matrix))

    def settings(self, words: list[str]) -> Settings:
        with composer() as composing:
            return composing.resolve(parse([*words, f"device={self.device}"]).overrides).settings

    def record(self, result: Result) -> Result:
        if self.options.out:
            with self.options.out.open("a") as file:
                print(
                    json.dumps(result | {"hardware": hardware.describe(self.device), "torch": torch.__version__}),
                    file=file,
                )
        return result

    def inputs(self, name: str) -> None:
        work, images = self.scratch / name, self.options.images
        cifar = ["model=wrn40_1", "data=cifar100", f"data.root={self.cifar100}"]
        if name == "decoding":
            root = sample_data.linked_classes(work, self.photos, images or 600, 8)
            rates = benchmark_inputs.decoding_on_one_core(
                self.settings(["model=wrn50_2", "data=imagenet", f"data.root={root}"])
            )
        elif name == "batches":
            rates = benchmark_inputs.batches(self.settings([*cifar, f"data.train_size={images or 50_000}"]))
        elif name == "modern":
            words = [*cifar, "recipe=modern", f"data.train_size={images or 12_800}"]
            rates = benchmark_inputs.batches_on_one_core(self.settings(words))
        else:
            settings = self.settings([*cifar, f"data.test_size={images or 10_000}"])
            rates = benchmark_inputs.using_a_run(settings, work, predicting=name == "prediction")
        self.record({"workload": name, "images_per_second": rates})
        ours, theirs = rates.values()
        print(
            f"{name}: {', '.join(f'{who} {rate:,.0f}' for who, rate in rates.items())} images/s: {ours / theirs:.2f}x\n"
        )

    def training(self, name: str) -> None:
        large = name == "wrn50_2"
        images = self.options.images or ((12_800 if large else 50_000) if self.cuda else TRAINING[name])
        words = [f"model={name}", f"train.epochs={self.options.epochs}"]
        if not self.cuda and name in CPU_BATCH_SIZES:
            words.append(f"train.batch_size={CPU_BATCH_SIZES[name]}")
        tested = max(8, images // (25 if large else 5))  # as in the whole data set
        if large:
            root = sample_data.linked_classes(self.scratch / name, self.photos, images, tested)
            words += ["data=imagenet", f"data.root={root}"]
        else:
            words += [
                "data=cifar100",
                f"data.root={self.cifar100}",
                f"data.train_size={images}",
                f"data.test_size={tested}",
            ]
        settings = self.settings(words)
        cost = cost_of(settings.model, settings.data.image_size, 8 if large else 100)
        trained = sum(batch_sizes(images, settings.train.batch_size, settings.train.drop_last))
        floor = (cost.training_flops(trained) + 2 * cost.macs * tested) / self.peak_flops

        torch.cuda.empty_cache()  # the contenders need the whole card

        print(f"{name}: {images:,} training and {tested:,} test images, batch {settings.train.batch_size}")
        results = []
        for contender, variant, command, cache in self._contenders(name, words, settings):
            result: Result = {"workload": name, "images": images, "contender": contender, "variant": variant}
            result |= self._time(command, cache)
            if "epoch_seconds" in result:
                results.append(result | {"share_of_floor": floor / result["epoch_seconds"]})
            print(
                f"  {contender}, {variant}: {result.get('failed') or format(result['epoch_seconds'], '.2f') + ' s'}",
                flush=True,
            )
            self.record(results[-1] if "epoch_seconds" in result else result)
        _summarise(results)
        if missing := {"ours", "common", "tuned"} - {result["contender"] for result in results}:
            print(f"{name} gives no comparison, as these were not measured: {', '.join(sorted(missing))}.")
            self.complete = False

    def _contenders(self, name: str, words: list[str], settings: Settings) -> Iterator[tuple[str, str, list[str], str]]:
        def ours(variant: str, compiled: bool) -> tuple[str, str, list[str], str]:
            flags = [f"device={self.device}", f"speed.compile={compiled}", f"run.dir={self.scratch / name / variant}"]
            return "ours", variant, ["-m", "wrn_train", *words, *flags], f"{name}-ours"

        saved = self.scratch / f"{name}.json"
        saved.write_text(settings.model_dump_json())

        def baseline(kind: str, precision: str, mode: str) -> tuple[str, str, list[str], str]:
            command = [str(Path(__file__).with_name("baselines.py")), str(saved), kind, precision, mode]
            return kind, f"{precision} {mode}".replace(" none", ""), command, f"{name}-{precision}-{mode}"

        native_bf16 = self.cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        precisions = ["bf16"] * native_bf16 + ["fp16"] if self.cuda else ["fp32"]
        modes = self.options.modes or (["reduce-overhead", "max-autotune"] if self.cuda else ["none", "default"])
        compiles = modes != ["none"]
        # The most telling come first, in case time runs out. A whole recipe compiles; a short trial does not.
        yield ours("uncompiled", False)
        if compiles:
            yield ours("compiled cold", True)
        for precision in precisions:
            yield baseline("common", precision, "none")
            for mode in modes:
                yield baseline("tuned", precision, mode)
            if compiles and precision == precisions[0]:
                yield ours("compiled warm", True)

    def _time(self, command: list[str], cache: str) -> Result:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "compiled" / cache)}
        pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, *command], env=environment, start_new_session=True, **pipes) as process:
            try:
                out, err = process.communicate(timeout=max(0, self.deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                return {"failed": "not measured, for lack of time"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        whole = time.perf_counter() - started
        if process.returncode:
            self.complete = False
            return {"failed": f"exit status {process.returncode}: {err[-1500:]}"}
        if command[0] == "-m":
            folder = RunFolder(command[-1].removeprefix("run.dir="))
            measured = {"seconds": [row["seconds"] for row in folder.metrics()]}
            measured |= {key: folder.result()[key] for key in ("speed", "speed_dropped", "precision")}
            measured["peak_gpu_bytes"] = folder.result()["training_peak_gpu_bytes"]  # the baselines have no fp32 pass
            measured |= {"log": [line for line in out.splitlines() if "waiting for data" in line]}  # type: ignore[misc]
        else:
            measured = json.loads(out.splitlines()[-1])
        seconds = measured["seconds"]
        epoch = statistics.median(seconds[1:-1])
        start_up = whole - sum(seconds) + max(0, seconds[0] - epoch)
        return measured | {"epoch_seconds": epoch, "start_up_seconds": start_up}


def _summarise(results: list[Result]) -> None:
    def best(contender: str) -> float:
        return min((r["epoch_seconds"] for r in results if r["contender"] == contender), default=float("nan"))

    lines = [
        [
            f"{r['contender']}, {r['variant']}",
            r["epoch_seconds"],
            r["start_up_seconds"],
            best("common") / r["epoch_seconds"],
            best("tuned") / r["epoch_seconds"],
            100 * r["share_of_floor"],
            r["peak_gpu_bytes"] and r["peak_gpu_bytes"] / 1e9,
        ]
        for r in sorted(results, key=lambda r: r["contender"])
    ]
    headers = ["", "s/epoch", "start-up s", "x best common", "x best tuned", "% of floor", "peak GPU GB"]
    print(tabulate(lines, headers, floatfmt=".2f"), end="\n\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*INPUTS, *TRAINING]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(names)}; default: all")
    parser.add_argument("--cifar100", type=Path, default=default_root("cifar100"), help="as data.root")
    parser.add_argument("--imagenet", type=Path, default=default_root("imagenet"), help="any folder of photos")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--images", type=int, help="images in an epoch")
    # On a CPU a baseline's second epoch can take twice its usual time, and a median of two would count that.
    parser.add_argument("--epochs", type=int, default=5, choices=range(5, 1000), metavar="N", help="at least 5")
    parser.add_argument("--modes", nargs="+", help="torch.compile modes for the tuned baseline; none compiles nothing")
    parser.add_argument("--seconds", type=float, default=1e6, help="give up on contenders after this long")
    parser.add_argument("--out", type=Path, help="append each result here, as a line of JSON")
    options = parser.parse_args()
    if unknown := set(options.workloads) - {*names, "all"}:
        parser.error(f"no workload {unknown.pop()}; choose from {', '.join(names)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WRN_TRAIN_CACHE"] = str(Path(scratch, "cache"))
        benchmark = Benchmark(options, Path(scratch))
        print(f"{hardware.describe(benchmark.device)}, torch {torch.__version__}\n")
        for name in names if set(options.workloads) <= {"all"} else options.workloads:
            (benchmark.inputs if name in INPUTS else benchmark.training)(name)
    return int(not benchmark.complete)


if __name__ == "__main__":
    sys.exit(main())
