"""Remove one unit at a time and measure the test error, as in PyramidNet's Figure 4."""

from pathlib import Path

from wrn_train import files
from wrn_train.cli import command
from wrn_train.files import user_path
from wrn_train.reports.formats import csv_text, plain, printable
from wrn_train.runs.folder import RunFolder


@command.command()
def main(argv: list[str]) -> None:
    parser = command.parser("wrn-lesion", __doc__)
    parser.add_argument("runs", type=user_path, nargs="+", metavar="RUN")
    parser.add_argument(
        "--out", type=user_path, default=Path("lesion"), help="a folder, or a name for NAME.csv and NAME.png"
    )
    command.add_data_root(parser)
    command.add_run_options(parser)
    arguments = parser.parse_args(argv)
    folders = [RunFolder.existing(run) for run in arguments.runs]

    from wrn_train.inference.lesion import lesion
    from wrn_train.reports import plots

    results = [lesion(command.open_run(folder.path, arguments), arguments.data_root) for folder in folders]
    lines = [[printable(r.run), len(r.errors), f"{r.intact_error:.2f}", f"{r.mean_rise:+.2f}"] for r in results]
    print(plain(["run", "units", "test error %", "mean rise"], lines, 1))

    out: Path = arguments.out / "lesion" if arguments.out.is_dir() else arguments.out
    stem = out.with_suffix("") if out.suffix in (".csv", *command.PICTURES) else out
    table, picture = Path(f"{stem}.csv"), out if out.suffix in command.PICTURES else Path(f"{stem}.png")
    files.write(table, csv_text([record for result in results for record in result.records()]))
    plots.save(plots.lesions(results), picture)
    print(f"Wrote {table} and {picture}.")
