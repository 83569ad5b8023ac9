"""How a batch is divided among devices and micro-batches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shards:
    """One rank's view of the division."""

    rank: int = 0
    ranks: int = 1
    micro_batches: int = 1

    def all_parts(self, total: int) -> list[int]:
        count = self.ranks * self.micro_batches
        size, extra = divmod(total, count)
        return [size + 1] * extra + [size] * (count - extra)

    def parts(self, total: int) -> list[int]:
        """The sizes of this rank's micro-batches. A short last batch may leave it none."""
        first = self.rank * self.micro_batches
        return [size for size in self.all_parts(total)[first : first + self.micro_batches] if size]

    def span(self, total: int) -> tuple[int, int]:
        """This rank's positions in the batch. A rank with none borrows two, which the step weighs at zero."""
        start = sum(self.all_parts(total)[: self.rank * self.micro_batches])
        size = sum(self.parts(total))
        return (start, start + size) if size else (total - 2, total)


def batch_sizes(images: int, batch_size: int, drop_last: bool) -> list[int]:
    steps, rest = divmod(images, batch_size)
    sizes = [batch_size] * steps
    if rest and not drop_last:
        sizes.append(rest)
    return sizes
