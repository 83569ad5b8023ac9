"""Our runs beside a paper's table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from wrn_train.config.base import Flat
from wrn_train.config.recipes import TITLES
from wrn_train.config.tables import Cell, Table
from wrn_train.files import digest
from wrn_train.reports.collect import Group
from wrn_train.reports.report import (
    UNFINISHED_STATES,
    Point,
    Report,
    count_states,
    epoch_seconds,
    figure,
    hardware_note,
    spread,
    state_counts,
)
from wrn_train.runs import identity as ids

Column = tuple[str, str]  # a data set and a metric
METRICS = {"test_error": "top-1", "test_top5_error": "top-5"}


@dataclass(frozen=True)
class Match:
    """The runs of one configuration that stand in one cell."""

    group: Group
    departures: tuple[str, ...]
    variation: tuple[str, ...]  # differences that are no departure, such as a tag

    @property
    def footnote(self) -> str:
        parts = {"Not a reproduction": self.departures, "With": self.variation}
        return " ".join(f"{start}: {'; '.join(items)}." for start, items in parts.items() if items)


def compare(table: Table, identities: Sequence[Flat | None], groups: Sequence[Group]) -> Report:
    """`identities` says, for each cell, what a run must be to reproduce it."""
    matches = _match(table, identities, groups)
    columns = list(dict.fromkeys((cell.data, metric) for cell in table.cells for metric in _metrics(cell)))
    timed = any(cell.figure.epoch_seconds for cell in table.cells)
    headings = ["paper", "ours", "n", "diff"]
    if table.best_epoch:
        headings.append("best epoch*")
    if timed:
        headings.append("s/epoch")
    report = Report(table.title, [("", "")])
    for column in columns:
        report.columns += [(_title(column, columns), heading) for heading in headings]

    for name in dict.fromkeys(cell.row for cell in table.cells):
        cells = [(cell, found) for cell, found in zip(table.cells, matches, strict=True) if cell.row == name]
        # The paper's line comes first and holds only true reproductions; other runs get lines of their own.
        footnotes = dict.fromkeys(["", *(match.footnote for _, found in cells for match in found)])
        for footnote in footnotes:
            label = f"{name} {report.mark(footnote)}" if footnote else name
            texts: dict[Column, dict[str, str]] = defaultdict(dict)
            for cell, found in cells:
                match = next((match for match in found if match.footnote == footnote), None)
                if footnote and not match:
                    continue
                for metric in _metrics(cell):
                    record = _record(table, cell, metric, match)
                    report.records.append(record)
                    texts[cell.data, metric] = _texts(report, cell, record, match)
                    if match and metric == "test_error" and record["ours"] is not None:
                        figures = record["ours"], record["std"], record["paper"], bool(match.departures)
                        report.points.append(Point(label, cell.data, match.group, *figures))
            report.rows.append([label, *(texts[c].get(heading, "") for c in columns for heading in headings)])
    report.notes = _notes(table, timed, [match.group for found in matches for match in found])
    return report


def _match(table: Table, identities: Sequence[Flat | None], groups: Sequence[Group]) -> list[list[Match]]:
    def subject(identity: Flat) -> str:
        keys = (key for key in identity if key.startswith(("model.", "data.name")) and not ids.is_derived(key))
        return digest({key: identity[key] for key in keys})

    cells_of = defaultdict(list)
    for index, wanted in enumerate(identities):
        if wanted:
            cells_of[subject(wanted)].append((index, wanted))
    matches: list[list[Match]] = [[] for _ in table.cells]
    for group in groups:
        options = {}
        for index, wanted in cells_of[subject(group.identity)]:
            keys = ids.differing_keys(group.identity, wanted)
            defining = {*(table.cells[index].settings or ()), *wanted.keys() & {"data.content"}}
            if defining.isdisjoint(keys):
                options[index] = _describe(group, wanted, keys)
        # Rows may differ in one setting only; a run belongs to those that it is closest to.
        fewest = min((len(match.departures) for match in options.values()), default=0)
        for index, match in options.items():
            if len(match.departures) == fewest:
                if any(other.footnote == match.footnote for other in matches[index]):  # a line holds one group
                    match = replace(match, variation=(*match.variation, f"hash {digest(group.identity)[:10]}"))
                matches[index].append(match)
    return matches


def _describe(group: Group, wanted: Flat, keys: list[str]) -> Match:
    # The content of the data and what follows from it is a departure only where the run says so.
    keys = [key for key in keys if not (key.startswith("data.") and ids.is_derived(key) and group.beyond_settings)]
    neutral = [key for key in keys if key in ids.NEUTRAL or (key.startswith("data.") and ids.is_derived(key))]
    departing = [key for key in keys if key not in neutral]
    departures = ids.differences(group.identity, wanted, departing, "paper:") + group.beyond_settings
    variation = ids.differences(group.identity, wanted, neutral, "default:") + group.variation
    return Match(group, tuple(departures), tuple(variation))


def _metrics(cell: Cell) -> list[str]:
    return ["test_error"] if cell.figure.top5_error is None else ["test_error", "test_top5_error"]


def _title(column: Column, columns: Sequence[Column]) -> str:
    data, metric = column
    title = TITLES.get(data, data)
    return f"{title} {METRICS[metric]}" if (data, "test_top5_error") in columns else title


def _record(table: Table, cell: Cell, metric: str, match: Match | None) -> dict[str, Any]:
    group, top1 = match.group if match else None, metric == "test_error"
    found = [run.errors(cell.crop) for run in group.finished] if group else []
    values = [getattr(errors, metric) for errors in found if errors]
    others = (group.others if group else Counter()) + Counter(unfinished=found.count(None))
    statistic = median if "median" in cell.statistic.lower() else fmean
    paper, ours = cell.figure.error if top1 else cell.figure.top5_error, statistic(values) if values else None
    comparable = match and not match.departures and paper is not None and ours is not None
    best = [r.picked_by_test_error.error for r in group.results] if group and top1 and not cell.crop else []
    return {
        "table": table.name,
        "row": cell.row,
        "data": cell.data,
        "metric": metric,
        "paper": paper,
        "paper_std": cell.figure.std if top1 else None,
        "statistic": cell.statistic,
        "ours": ours,
        "std": spread(values),
        "n": len(values),
        "seeds": cell.seeds,
        "difference": ours - paper if comparable else None,  # type: ignore[operator]
        "best_epoch_picked_by_test_error": statistic(best) if best and table.best_epoch else None,
        "paper_epoch_seconds": cell.figure.epoch_seconds,
        "epoch_seconds": epoch_seconds(group) if group else None,
        **state_counts(others),
        "departures": "; ".join(match.departures) if match else "",
        "variation": "; ".join(match.variation) if match else "",
        "note": (group and group.code_note) or "",
        "source": cell.source,
    }


def _texts(report: Report, cell: Cell, record: dict[str, Any], match: Match | None) -> dict[str, str]:
    paper = figure(record["paper"], record["paper_std"])
    if cell.cited:
        paper += " (cited)"
    if cell.figure.note:
        paper += f" {report.mark(cell.figure.note)}"
    count = f"{record['n']}/{cell.seeds}" if record["n"] < cell.seeds else str(record["n"])
    if others := count_states(Counter({state: record[state] for state in UNFINISHED_STATES if record[state]})):
        count += f" ({others})"
    if match and match.group.code_note:
        count += f" {report.mark(match.group.code_note)}"
    times = (figure(record[key], digits=1) or "-" for key in ("paper_epoch_seconds", "epoch_seconds"))
    return {
        "paper": "" if match and match.footnote else paper,
        "ours": figure(record["ours"], record["std"]),
        "n": count if match else "",
        "diff": "" if record["difference"] is None else f"{record['difference']:+.2f}",
        "best epoch*": figure(record["best_epoch_picked_by_test_error"]),
        "s/epoch": " / ".join(times),
    }


def _notes(table: Table, timed: bool, groups: Sequence[Group]) -> list[str]:
    data_by_statistic: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in table.cells:
        if not cell.cited:
            data_by_statistic[cell.statistic][TITLES.get(cell.data, cell.data)] = None
    stated = "; ".join(f"{name} ({', '.join(data)})" for name, data in data_by_statistic.items())
    notes = [
        "Test error in %. Ours is the last epoch: the median over n seeds where the paper gives a median, "
        "otherwise the mean, ± the sample standard deviation. diff is ours minus the paper's."
    ]
    if stated:
        notes.append(f"The paper's statistic: {stated}.")
    if any(cell.cited for cell in table.cells):
        notes.append("A cited figure comes from other work, trained under that work's own recipe.")
    if table.best_epoch:
        notes.append("* Picked by test error, as PyramidNet's code does, and therefore optimistic.")
    if timed:
        notes += ["s/epoch is the paper's / ours, on different hardware.", *hardware_note(groups)]
    notes += table.notes
    if sources := "; ".join(dict.fromkeys(cell.source for cell in table.cells if cell.source)):
        notes.append(f"Source: {sources}.")
    return notes
