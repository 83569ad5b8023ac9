"""How many CPU cores there are to share."""

import os

MAX_AUTO_WORKERS = 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) * int(os.environ.get("WRN_TRAIN_JOBS", 1))
    return max(1, min(MAX_AUTO_WORKERS, usable_cores() // sharing))
