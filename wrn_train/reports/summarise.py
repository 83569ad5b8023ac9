"""Any runs: a row per configuration, showing the settings that differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from wrn_train.config.base import show
from wrn_train.reports.collect import Group
from wrn_train.reports.sheet import Point, Sheet, epoch_seconds, figure, hardware_note, spread, state_counts, tell
from wrn_train.runs.identity import differing_keys, value_of


def summarise(groups: Sequence[Group]) -> Sheet:
    telling = _telling_keys(groups)
    keys = list(dict.fromkeys(key for found in telling.values() for key in found))
    with_recipe = len({group.recipe for group in groups}) > 1
    groups = sorted(groups, key=lambda group: _order(group, keys))
    with_val = any(result.val_error is not None for group in groups for result in group.results)
    with_others = any(group.others for group in groups)
    headings = ["network", "data", *["recipe"] * with_recipe, *keys, "parameters", "test error", "n"]
    headings += ["val error"] * with_val + ["s/epoch"] + ["not finished"] * with_others
    sheet = Sheet(
        "Test error (%) at the last epoch", [("", heading) for heading in headings], 2 + with_recipe + len(keys)
    )

    for group in groups:
        errors = [result.test_error for result in group.results]
        val_errors = [result.val_error for result in group.results if result.val_error is not None]
        mean, val_mean = (fmean(values) if values else None for values in (errors, val_errors))
        values = {key: value_of(group.identity, key) for key in keys}
        texts = {key: "-" if value is None else show(value) for key, value in values.items()}
        departures, data = "; ".join(group.record.departures), group.identity["data.name"]
        mark = f" {sheet.mark(f'Departs from its recipe: {departures}.')}" if departures else ""
        row = [
            group.network + mark,
            data,
            *[group.recipe] * with_recipe,
            *texts.values(),
            f"{group.record.parameters:,}",
        ]
        row += [figure(mean, spread(errors)), str(len(errors))]
        row += [figure(val_mean, spread(val_errors))] * with_val + [figure(epoch_seconds(group), digits=1)]
        sheet.rows.append(row + [tell(group.others)] * with_others)

        record = {"network": group.network, "data": data, "recipe": group.recipe, **values}
        record["parameters"] = group.record.parameters
        record |= {"test_error": mean, "std": spread(errors), "n": len(errors), "val_error": val_mean}
        record |= {"epoch_seconds": epoch_seconds(group), **state_counts(group.others), "departures": departures}
        sheet.records.append(record)
        if mean is not None:
            details = [f"{key.rpartition('.')[2]}={texts[key]}" for key in telling[group.record.recipe]]
            label = " ".join([group.network, *[f"recipe={group.recipe}"] * with_recipe, *details]) + mark
            sheet.points.append(Point(label, data, group, mean, spread(errors)))

    others = sum((group.others for group in groups), Counter[str]())
    finished = sum(len(group.finished) for group in groups)
    sheet.notes.append("Mean ± sample standard deviation over n finished seeds.")
    sheet.notes.append(f"Runs: {', '.join(filter(None, [f'{finished} finished', tell(others)]))}.")
    sheet.notes += hardware_note(groups)
    return sheet


def _telling_keys(groups: Sequence[Group]) -> dict[str, list[str]]:
    """For each recipe and data set, the keys in which its runs differ, but for those that the network's name tells.

    Two recipes differ in many keys, and one column says that better.
    """
    firsts: dict[str, Group] = {}
    differing: dict[str, dict[str, None]] = defaultdict(dict)
    for group in groups:
        first = firsts.setdefault(group.record.recipe, group)
        keys = differing_keys(group.identity, first.identity)
        told = [key for key in keys if key.startswith(("model.", "data.name")) and key != "model.source"]
        differing[group.record.recipe] |= dict.fromkeys(key for key in keys if key not in told)
    return {recipe: list(keys) for recipe, keys in differing.items()}


def _order(group: Group, keys: Sequence[str]) -> list[Any]:
    values = (value_of(group.identity, key) for key in keys)
    ranked = [(value, "") if isinstance(value, int | float) else (0, show(value)) for value in values]
    return [group.identity["data.name"], group.identity["model.family"], group.record.parameters, ranked]
