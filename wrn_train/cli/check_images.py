"""List every image that cannot be read, before a long run stumbles on one."""

from contextlib import closing

from tqdm import tqdm

from wrn_train.cli import command
from wrn_train.config.settings import MIN_IMAGE_SIZE
from wrn_train.data.depth import FULL_RANGE, Levels
from wrn_train.data.listing import images_in, unlabelled
from wrn_train.files import user_path
from wrn_train.logs import log
from wrn_train.reports.formats import printable


@command.command()
def main(argv: list[str]) -> int:
    parser = command.parser("wrn-check-images", __doc__)
    parser.add_argument("folders", type=user_path, nargs="+", metavar="DIR")
    paths = images_in(parser.parse_args(argv).folders)

    from wrn_train.data.workers import Workers, in_order

    unreadable, any_values = 0, Levels(dict.fromkeys(FULL_RANGE, (0, 1)))  # training finds the scale of deep images
    with (
        closing(Workers({"all": unlabelled(paths, any_values)}, MIN_IMAGE_SIZE, MIN_IMAGE_SIZE)) as workers,
        tqdm(total=len(paths), unit="image", delay=2, leave=False, disable=None) as bar,
    ):
        for images, problems in workers.attempt(in_order("all", len(paths), 64)):
            for problem in problems.values():
                tqdm.write(printable(problem), nolock=True)
            unreadable += len(problems)
            bar.update(len(images))
    log.info(f"{unreadable:,} of {len(paths):,} images cannot be read.")
    return int(unreadable > 0)
