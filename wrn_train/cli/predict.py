"""Name the most likely classes of images."""

import json

from tqdm import tqdm

from wrn_train.cli import command
from wrn_train.data.listing import images_in
from wrn_train.files import user_path
from wrn_train.logs import log
from wrn_train.reports.formats import printable


@command.command()
def main(argv: list[str]) -> int:
    parser = command.parser("wrn-predict", __doc__)
    parser.add_argument("run", type=user_path, metavar="RUN")
    parser.add_argument("images", type=user_path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--top", type=command.positive, default=5, help="classes per image (default 5)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    command.add_run_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    paths = images_in(arguments.images)
    trained = command.open_run(arguments.run, arguments)

    from wrn_train.inference.predict import predict

    answers = []
    for answer in predict(trained, paths, arguments.top):
        answers.append(answer)
        if "error" in answer:
            log.error(printable(answer["error"]))
        elif not arguments.json:
            ranked = ", ".join(f"{item['class']} {item['probability']:.1%}" for item in answer["predictions"])
            tqdm.write(printable(f"{answer['path']}: {ranked}"), nolock=True)
    if arguments.json:
        print("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]")
    return int(any("error" in answer for answer in answers))
