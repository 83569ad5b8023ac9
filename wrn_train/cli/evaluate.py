"""Evaluate a run's weights on its test images."""

import json

from wrn_train import files
from wrn_train.cli import command
from wrn_train.files import user_path
from wrn_train.reports.formats import plain, printable


@command.command()
def main(argv: list[str]) -> None:
    parser = command.parser("wrn-eval", __doc__)
    parser.add_argument("run", type=user_path, metavar="RUN")
    command.add_data_root(parser)
    parser.add_argument("--crop", type=command.positive, help="another test crop, such as 320")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--per-class", action="store_true", help="add the error of each class")
    parser.add_argument("--confusion", type=command.ending(*command.PICTURES), help="draw the confusion matrix")
    parser.add_argument("--logits", type=command.ending(".npz"), help="save logits, labels and classes as .npz")
    command.add_run_options(parser)
    arguments = parser.parse_args(argv)
    trained = command.open_run(arguments.run, arguments)

    import numpy as np

    from wrn_train.data.splits import Files
    from wrn_train.inference.evaluate import evaluate

    result = evaluate(trained, arguments.data_root, arguments.crop, keep_logits=bool(arguments.logits))
    summary, split = result.summary(), result.split
    if arguments.json:
        print(
            json.dumps(
                files.for_json(summary) | ({"per_class": result.per_class()} if arguments.per_class else {}), indent=2
            )
        )
    else:
        if arguments.per_class:
            lines = [
                [printable(line["class"]), line["images"], "-" if line["error"] is None else f"{line['error']:.2f}"]
                for line in result.per_class()
            ]
            print(plain(["class", "images", "error %"], lines, 1), end="\n\n")
        print(
            f"Test error {summary['test_error']:.2f}% (top-5 {summary['test_top5_error']:.2f}%), "
            f"loss {summary['test_loss']:.4f}, on {len(split):,} images at {result.crop}x{result.crop}"
        )
    if result.logits is not None:
        # Which image each row is: its file, or its place in the data set.
        store = split.store
        images = np.array([str(store[row]) for row in split.rows]) if isinstance(store, Files) else split.rows
        with files.replacing(arguments.logits) as file:
            np.savez(file, logits=result.logits, labels=split.labels, classes=trained.titles, images=images)
    if arguments.confusion:
        from wrn_train.reports import plots

        plots.save(plots.confusion(split.labels, result.predictions, trained.titles), arguments.confusion)
