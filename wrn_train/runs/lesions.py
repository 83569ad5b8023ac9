"""What removing each unit does to a run's test error."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class Lesions:
    """The test error with each unit removed in turn."""

    run: str
    title: str
    intact_error: float
    errors: list[float]
    downsampling: list[bool]

    @property
    def mean_rise(self) -> float:
        return fmean(self.errors) - self.intact_error

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "run": self.run,
                "unit": number,
                "downsampling": int(downsampling),
                "test_error": round(error, 4),
                "intact_error": round(self.intact_error, 4),
            }
            for number, (error, downsampling) in enumerate(zip(self.errors, self.downsampling, strict=True), start=1)
        ]
