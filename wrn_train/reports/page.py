"""One HTML page that needs no other file."""

import base64
from collections.abc import Iterator, Sequence
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from wrn_train.config.recipes import TITLES
from wrn_train.reports import plots
from wrn_train.reports.formats import printable, spans
from wrn_train.reports.report import Report


def page(reports: Sequence[Report]) -> str:
    environment = jinja2.Environment(autoescape=True, finalize=lambda v: printable(v) if isinstance(v, str) else v)
    template = environment.from_string(files("wrn_train.reports").joinpath("page.html").read_text(encoding="utf-8"))
    sections = [
        (report, spans(report), [(text, _embedded(figure), len(figure.axes) > 1) for text, figure in _figures(report)])
        for report in reports
    ]
    return template.render(title=reports[0].title, sections=sections)


def _embedded(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.encode(figure, "svg")).decode()


def _figures(report: Report) -> Iterator[tuple[str, Figure]]:
    for data in dict.fromkeys(point.data for point in report.points):
        points = [point for point in report.points if point.data == data]
        subject = TITLES.get(data, data)
        if len(points) > plots.MAX_SERIES:
            subject += f" (the {plots.MAX_SERIES} lowest test errors of {len(points):,})"
            points = sorted(points, key=lambda point: point.error)[: plots.MAX_SERIES]
        hollow = " Hollow marks are not reproductions." if any(point.departs for point in points) else ""
        yield (f"{subject}: training. Lines are means over seeds; bands show their range.", plots.curves(points))
        yield f"{subject}: error against size, ± one standard deviation.{hollow}", plots.error_by_size(points)
        if any(point.paper is not None for point in points):
            yield f"{subject}: ours against the paper.{hollow}", plots.against_paper(points)
