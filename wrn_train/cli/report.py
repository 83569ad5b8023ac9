"""Tabulate run folders, on their own or beside a paper's table. Nothing is trained."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from wrn_train import files
from wrn_train.cli import command
from wrn_train.config.base import Flat
from wrn_train.config.recipes import TITLES
from wrn_train.config.resolve import Resolved
from wrn_train.config.tables import Table, load_table
from wrn_train.errors import UserError
from wrn_train.files import user_path
from wrn_train.logs import log
from wrn_train.reports import formats
from wrn_train.reports.collect import collect
from wrn_train.reports.compare import compare
from wrn_train.reports.render import render
from wrn_train.reports.summarise import summarise

SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".txt": "terminal"}


@command.command()
def main(argv: list[str]) -> None:
    parser = command.parser("wrn-report", __doc__)
    parser.add_argument("folders", type=user_path, nargs="*", default=[Path("runs")], metavar="DIR")
    parser.add_argument("--table", help="a name such as wrn_6, several with commas, or a YAML file")
    parser.add_argument("--format", choices=SUFFIXES.values(), help="default: by --out's ending, or terminal")
    parser.add_argument("--out", type=user_path, help="write to this file")
    parser.add_argument("--config-dir", type=user_path, help="your own tables, models and recipes")
    arguments = parser.parse_intermixed_args(argv)
    out, config_dirs = arguments.out, [arguments.config_dir.absolute()] if arguments.config_dir else []
    kind = arguments.format or (SUFFIXES.get(out.suffix.lower()) if out else "terminal")
    if kind is None:
        raise UserError(f"The ending of {out} names no format. Use {', '.join(SUFFIXES)}, or give --format.")
    if out and out.is_dir():
        raise UserError(f"--out {out} is a folder; name a file.")
    names = arguments.table.split(",") if arguments.table else []
    if names and user_path(arguments.table).is_file():
        names = [arguments.table]
    tables = [load_table(str(user_path(name)), config_dirs) for name in names]

    groups, problems = collect(arguments.folders)
    for problem in problems:
        log.warning(formats.printable(problem))
    if not (groups or tables):
        raise UserError(f"There are no readable runs in {', '.join(map(str, arguments.folders))}.")
    reports = [compare(table, _identities(table, config_dirs), groups) for table in tables] or [summarise(groups)]
    if out:  # the warnings above do not travel with the file
        reports[-1].notes.extend(problems)
    text = render(reports, kind)
    if out:
        files.write(out, text)
        log.info(f"Wrote {out}.")
    else:
        has_sign = "±".encode(sys.stdout.encoding or "utf-8", "ignore")
        print(text if has_sign else re.sub(r"(?<=\d) ± ", "+/-", text).replace("±", "+/-"), end="")


def _identities(table: Table, config_dirs: list[Path]) -> list[Flat | None]:
    """What a run must be, to reproduce each cell."""
    from wrn_train.data import sources
    from wrn_train.launch.compose import composer
    from wrn_train.launch.table_jobs import cell_overrides
    from wrn_train.runs.plan import fitted_to_data, full_identity

    def identity(resolved: Resolved) -> Flat:
        data = resolved.settings.data
        if data.name not in TITLES:
            with suppress(UserError):  # reports also work where the images are not
                source = sources.find(data, persist=False)
                return full_identity(fitted_to_data(resolved, source)[0], source)
        return full_identity(resolved.settings, None)

    with composer(config_dirs) as composing:
        return [identity(composing.resolve(cell_overrides(cell))) if cell.settings else None for cell in table.cells]
