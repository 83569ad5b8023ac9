"""result.json, which is written last and marks a run as finished."""

import itertools
from typing import Any

import torch

from wrn_train import files
from wrn_train.runs.folder import PREVIOUS, WEIGHTS, Row
from wrn_train.runs.plan import Plan
from wrn_train.runs.record import Record


def write_result(plan: Plan, record: Record, rows: list[Row], training_peak_bytes: int | None) -> None:
    folder, last = plan.folder, record.sessions[-1]
    best = min(rows, key=lambda row: row["test_error"])
    changes = []
    for earlier, later in itertools.pairwise(record.sessions):
        changes += [f"after {later.from_epoch:g} epochs: {change}" for change in later.changes_from(earlier)]
    result: dict[str, Any] = {key: value for key, value in rows[-1].items() if key.startswith(("test_", "val_"))}
    result |= {
        "parameters": record.parameters,
        "epochs": len(rows),
        "train_images": plan.sizes.train,
        "test_images": plan.sizes.test,
        "val_images": plan.sizes.val,
        "seconds": round(sum(row["seconds"] for row in rows), 3),
        "picked_by_test_error": {"epoch": best["epoch"], "error": best["test_error"]},
        "recipe": record.recipe,
        "departures": record.all_departures,
        **last.model_dump(exclude={"from_epoch"}),
        "changes": changes,
        "peak_gpu_bytes": torch.cuda.max_memory_reserved() if last.device == "cuda" else None,
        "training_peak_gpu_bytes": training_peak_bytes,  # before the final fp32 pass
        "weights_digest": files.file_digest(folder / WEIGHTS),
    }
    folder.set_state("finished")
    (folder / PREVIOUS).unlink(missing_ok=True)
    folder.write_json("result.json", result)
