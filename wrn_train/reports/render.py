"""Reports in the format that was asked for."""

from collections.abc import Sequence

from wrn_train.reports import formats
from wrn_train.reports.report import Report

TEXT_FORMATS = {"terminal": formats.terminal, "markdown": formats.markdown, "latex": formats.latex}


def render(reports: Sequence[Report], kind: str) -> str:
    if kind == "csv":
        return formats.csv_text([record for report in reports for record in report.records])
    if kind == "html":
        from wrn_train.reports.page import page  # Matplotlib is slow to import

        return page(reports)
    return "\n".join(map(TEXT_FORMATS[kind], reports))
