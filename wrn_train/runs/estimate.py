"""What estimate=true finds."""

from pydantic import BaseModel

from wrn_train.runs.plan import Plan


class Estimate(BaseModel):
    """It holds for every seed of a run."""

    hardware: str
    epoch_seconds: float
    other_seconds: float  # starting up, and the slower last evaluation
    peak_bytes: int

    def seconds_left(self, plan: Plan) -> float:
        folder = plan.folder
        if folder.finished:
            return 0.0
        done = len(folder.metrics()) if (folder / "metrics.csv").exists() else 0
        return (plan.settings.train.epochs - done) * self.epoch_seconds + self.other_seconds


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:,.1f} hours"
