"""Choosing padding, rewrites and compilation by timing them on the card, within a share of the run's time."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

MIN_GAIN, MAX_SHARE_OF_RUN = 0.03, 0.03
# What timing a candidate is expected to take, until one of its kind has been timed.
SECONDS_PER_TRIAL = {False: 3.0, True: 30.0}  # by whether it is compiled
MIN_RUN_SECONDS = 3 * SECONDS_PER_TRIAL[False] / MAX_SHARE_OF_RUN


@dataclass(frozen=True)
class Candidate:
    """One way to run a network."""

    padding: int = 0  # the multiple, or 0
    compile: bool = False
    lean_bn: bool = False
    folded_bn: bool = False

    def __str__(self) -> str:
        parts = [f"padding to {self.padding}"] if self.padding else []
        parts += [name for name in ("compile", "lean_bn", "folded_bn") if getattr(self, name)]
        return ", ".join(parts) or "plain"


@dataclass(frozen=True)
class Choice:
    """`complete` is False if the time allowed ran out, so that a longer run may look further."""

    best: Candidate
    step_seconds: dict[str, float]
    complete: bool


def choose_by_timing(
    fixed: Candidate,
    options: Mapping[str, Sequence[Any]],
    steps: int,
    time_step: Callable[[Candidate], float | None],
    compile_seconds: Callable[[Candidate], float],
    clock: Callable[[], float] = time.monotonic,
) -> Choice:
    """Start from the plain network, and try the `options` of one field after another, each on the best so far.

    `time_step` gives None for a candidate that fails. A field that there is no time for keeps its `fixed` value.
    """
    started, trial_seconds = clock(), dict(SECONDS_PER_TRIAL)
    timed: dict[Candidate, float] = {}

    def run_seconds(candidate: Candidate) -> float:
        if candidate not in timed:
            before = clock()
            timed[candidate] = time_step(candidate) or float("inf")
            trial_seconds[candidate.compile] = clock() - before
        return steps * timed[candidate] + (compile_seconds(candidate) if candidate.compile else 0)

    plain = Candidate()
    best = replace(fixed, **{name: getattr(plain, name) for name in options})
    untimed = dict(options)
    if run_seconds(best) < float("inf"):
        for name, values in options.items():
            candidates = [replace(best, **{name: value}) for value in values]
            candidates = [candidate for candidate in candidates if candidate.compile or not candidate.lean_bn]
            expected = sum(trial_seconds[candidate.compile] for candidate in candidates)
            if clock() - started + expected > MAX_SHARE_OF_RUN * run_seconds(best):
                break
            for candidate in candidates:
                if run_seconds(candidate) <= (1 - MIN_GAIN) * run_seconds(best):
                    best = candidate
            del untimed[name]
    best = replace(best, **{name: getattr(fixed, name) for name in untimed})
    finite = {str(candidate): seconds for candidate, seconds in timed.items() if seconds < float("inf")}
    return Choice(best, finite, complete=not untimed)
