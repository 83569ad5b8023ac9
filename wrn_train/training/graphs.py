"""Recording a function as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from wrn_train.errors import CaptureFailed, first_line

Action = Callable[[], None]


class Recorder:
    """All graphs of a run share one memory pool, so that the short last batch and evaluation add little.

    That is safe because no graph leaves anything behind but changes in place to tensors made beforehand.
    They must also be dropped together: on some versions of torch, dropping one frees the others' workspace.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Autograd remembers streams, so the warm-up must run on the one that will capture."""
        main = torch.cuda.current_stream()
        self.stream.wait_stream(main)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            main.wait_stream(self.stream)

    @contextmanager
    def forbidding_host_reads(self) -> Iterator[None]:
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def record(self, action: Action) -> Action:
        graph = torch.cuda.CUDAGraph()
        # Collecting an old graph during a capture would ruin it, as would the loader's thread in the default mode.
        gc.collect()
        gc.disable()
        try:
            with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
                action()
        except Exception as error:
            raise CaptureFailed(first_line(error.__context__ or error)) from error
        finally:
            gc.enable()
        return graph.replay
