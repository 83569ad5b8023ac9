"""Where this process stands among the ranks of a run and the jobs of a sweep. Only this file reads their variables."""

import os
from dataclasses import dataclass

MAX_AUTO_WORKERS = 16
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
JOBS_VARIABLE, SHARING_VARIABLE = "WRN_TRAIN_JOBS", "WRN_TRAIN_JOBS_PER_GPU"


@dataclass(frozen=True)
class Placement:
    """By default, a process on its own."""

    rank: int = 0
    ranks: int = 1
    local_rank: int = 0  # on this machine
    local_ranks: int = 1
    jobs: int = 1  # of a sweep, at once on this machine

    @classmethod
    def current(cls) -> "Placement":
        jobs = int(os.environ.get(JOBS_VARIABLE, 1))
        rank, ranks, local_rank, local_ranks = (os.environ.get(name, "") for name in RANK_VARIABLES)
        # Clusters and other trainers leave some of these set. Only a launcher of ranks sets all three.
        if not (rank.isdigit() and ranks.isdigit() and local_rank.isdigit()):
            return cls(jobs=jobs)
        return cls(int(rank), int(ranks), int(local_rank), int(local_ranks or 1), jobs)

    def environment(self) -> dict[str, str]:
        """What gives a new process this place."""
        values = (self.rank, self.ranks, self.local_rank, self.local_ranks, self.jobs)
        return dict(zip((*RANK_VARIABLES, JOBS_VARIABLE), map(str, values), strict=True))

    @property
    def cores(self) -> int:
        """This process's share of the machine."""
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(1, usable // (self.local_ranks * self.jobs))


def jobs_per_gpu() -> int:
    return int(os.environ.get(SHARING_VARIABLE, 1))


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def default_workers() -> int:
    return min(MAX_AUTO_WORKERS, Placement.current().cores)
