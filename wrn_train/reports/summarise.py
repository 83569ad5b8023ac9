"""Any runs: a row per configuration, showing the settings that differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from wrn_train.config.base import show
from wrn_train.reports.collect import Group
from wrn_train.reports.report import (
    Point,
    Report,
    count_states,
    epoch_seconds,
    figure,
    hardware_note,
    spread,
    state_counts,
)
from wrn_train.runs.identity import differing_keys, is_derived, value_of


def summarise(groups: Sequence[Group]) -> Report:
    distinguishing = _distinguishing_keys(groups)
    keys = list(dict.fromkeys(key for found in distinguishing.values() for key in found))
    groups = sorted(groups, key=lambda group: _order(group, keys))
    text_columns = ["network", "data", "recipe", *keys]
    if len({group.recipe for group in groups}) == 1:
        text_columns.remove("recipe")
    columns = [*text_columns, "parameters", "test error", "n", "val error", "s/epoch", "not finished"]
    if not any(result.val_error is not None for group in groups for result in group.results):
        columns.remove("val error")
    if not any(group.others for group in groups):
        columns.remove("not finished")
    report = Report("Test error (%) at the last epoch", [("", heading) for heading in columns], len(text_columns))

    for group in groups:
        errors = [result.test_error for result in group.results]
        val_errors = [result.val_error for result in group.results if result.val_error is not None]
        mean, val_mean = (fmean(values) if values else None for values in (errors, val_errors))
        values = {key: value_of(group.identity, key) for key in keys}
        departures, data = "; ".join(group.departures), group.identity["data.name"]
        footnotes = [f"Departs from its recipe: {departures}."] if departures else []
        footnotes += [f"{text.capitalize()}." for text in group.variation]
        if group.code_note:
            footnotes.append(group.code_note)
        mark = "".join(f" {report.mark(footnote)}" for footnote in footnotes)
        texts = {
            "network": group.network + mark,
            "data": data,
            "recipe": group.recipe,
            **{key: "-" if value is None else show(value) for key, value in values.items()},
            "parameters": f"{group.record.parameters:,}",
            "test error": figure(mean, spread(errors)),
            "n": str(len(errors)),
            "val error": figure(val_mean, spread(val_errors)),
            "s/epoch": figure(epoch_seconds(group), digits=1),
            "not finished": count_states(group.others),
        }
        report.rows.append([texts[column] for column in columns])

        record = {"network": group.network, "data": data, "recipe": group.recipe, **values}
        record["parameters"] = group.record.parameters
        record |= {"test_error": mean, "std": spread(errors), "n": len(errors), "val_error": val_mean}
        record |= {"epoch_seconds": epoch_seconds(group), **state_counts(group.others), "departures": departures}
        record |= {"variation": "; ".join(group.variation), "note": group.code_note or ""}
        report.records.append(record)
        if mean is not None:
            shown = [key for key in ("recipe", *distinguishing[group.record.recipe]) if key in columns]
            label = " ".join([group.network, *(f"{key.rpartition('.')[2]}={texts[key]}" for key in shown)]) + mark
            report.points.append(Point(label, data, group, mean, spread(errors)))

    others = sum((group.others for group in groups), Counter[str]())
    finished = sum(len(group.finished) for group in groups)
    report.notes.append("Mean ± sample standard deviation over n finished seeds.")
    report.notes.append(f"Runs: {', '.join(filter(None, [f'{finished} finished', count_states(others)]))}.")
    report.notes += hardware_note(groups)
    return report


def _distinguishing_keys(groups: Sequence[Group]) -> dict[str, list[str]]:
    """For each recipe and data set, the keys in which its runs differ, but for those that the network's name tells.

    Two recipes differ in many keys, and one column says that better.
    """
    firsts: dict[str, Group] = {}
    differing: dict[str, dict[str, None]] = defaultdict(dict)
    for group in groups:
        first = firsts.setdefault(group.record.recipe, group)
        keys = differing_keys(group.identity, first.identity)
        told = [key for key in keys if key.startswith(("model.", "data.name")) and not is_derived(key)]
        differing[group.record.recipe] |= dict.fromkeys(key for key in keys if key not in told)
    return {recipe: list(keys) for recipe, keys in differing.items()}


def _order(group: Group, keys: Sequence[str]) -> list[Any]:
    values = (value_of(group.identity, key) for key in keys)
    ranked = [(value, "") if isinstance(value, int | float) else (0, show(value)) for value in values]
    return [group.identity["data.name"], group.identity["model.family"], group.record.parameters, ranked]
