"""The timed choice of speed features for a run on a GPU: when it is made, and how it is remembered."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import nn

from wrn_train import files
from wrn_train.errors import CaptureFailed, first_line
from wrn_train.models.cost import Cost
from wrn_train.models.network import Network
from wrn_train.placement import jobs_per_gpu
from wrn_train.runs.plan import Plan
from wrn_train.speed import compilation, timing
from wrn_train.speed.choice import MIN_RUN_SECONDS, Candidate, Choice, choose_by_timing
from wrn_train.speed.features import Features, needs_ddp
from wrn_train.speed.network import FastNetwork
from wrn_train.speed.rewrites import REWRITES, Target
from wrn_train.training import hardware

log = logging.getLogger(__name__)
OTHER_USERS_BYTES = 2e9  # more than a CUDA context takes
# No card is expected to be slower than this, so a run that would be short even then is not worth timing.
SLOWEST_FLOPS, SLOWEST_STEP_SECONDS = 5e12, 0.005


def timed_choice(
    plan: Plan,
    features: Features,
    cost: Cost,
    new_network: Callable[[], nn.Module],
    device: torch.device,
    precision: str,
    ranks: int,
) -> Choice | None:
    """None where the fixed choice stands."""
    settings, steps = plan.settings, len(plan.batch_sizes) * plan.settings.train.epochs
    longest = max(cost.training_flops(plan.images_in_all) / ranks / SLOWEST_FLOPS, steps * SLOWEST_STEP_SECONDS)
    if device.type != "cuda" or settings.deterministic or settings.model.custom or features.kept_from_before:
        return None
    options = _options(features, Target(settings.model, device.type, precision))
    if not options or longest < MIN_RUN_SECONDS or _is_shared(device):
        return None

    batch_size, ddp = plan.bn_batch_size(ranks), needs_ddp(plan, ranks)
    subject: list[Any] = [hardware.describe(device), hardware.versions(device), settings.model.model_dump(mode="json")]
    subject += [[precision, batch_size, settings.data.image_size, features.wanted, features.on["graph"], ddp]]
    path = files.cache_dir() / "choices" / f"{files.digest(subject)}.json"
    with suppress(OSError, ValueError):
        saved = json.loads(path.read_bytes())
        # What repays depends on the length of the run.
        if saved["steps"] / 2 <= steps <= saved["steps"] * 2:
            return Choice(Candidate(**saved["best"]), saved["step_seconds"], saved["complete"])

    plain = new_network()
    assert isinstance(plain, Network)

    def time_step(candidate: Candidate) -> float | None:
        trial = replace(features, on=dict(features.on))
        trial.take(candidate)
        try:
            network = FastNetwork(new_network(), device, precision, trial.rewrites())
            size, replayed = settings.data.image_size, features.on["graph"]
            return settings.train.micro_batches * timing.step_seconds(
                network, plain, batch_size, size, candidate.compile, replayed
            )
        except CaptureFailed:
            raise
        except Exception as error:
            log.info(f"Leaving out the candidate with {candidate}: {first_line(error)}")
            return None

    def compile_seconds(candidate: Candidate) -> float:
        return compilation.expected_seconds(settings.model, ddp, candidate.padding)

    log.info("Timing the speed features on this card, once.")
    choice = choose_by_timing(features.candidate(), options, steps, time_step, compile_seconds)
    torch.cuda.empty_cache()
    with suppress(OSError), files.lock_beside(path):
        files.write_json(path, asdict(choice) | {"steps": steps})
    return choice


def _options(features: Features, target: Target) -> dict[str, list[Any]]:
    """What is left to `auto`, in the order in which it is tried."""
    options: dict[str, list[Any]] = {"padding": [8, 16], "compile": [True], "lean_bn": [True], "folded_bn": [True]}
    if target.precision == "fp16":
        del options["folded_bn"]  # its small correction terms may underflow
    possible = {name for name, rewrite in REWRITES.items() if rewrite.possible(target)} | {"compile"}
    return {name: values for name, values in options.items() if name in possible and features.wanted[name] == "auto"}


def _is_shared(device: torch.device) -> bool:
    """Another job's kernels would make any timing meaningless."""
    free, total = torch.cuda.mem_get_info(device)
    return jobs_per_gpu() > 1 or total - free - torch.cuda.memory_reserved(device) > OTHER_USERS_BYTES
