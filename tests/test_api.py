"""wrn_train.train"""

import io
import logging
import signal
from contextlib import redirect_stdout

import pytest
import torch
from helpers import TINY, assert_same_run, only_run, read_json

import wrn_train
from wrn_train.errors import UserError


def state_of_this_process():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)]
    loggers = [(list(log.handlers), log.level) for log in (logging.getLogger(), logging.getLogger("wrn_train"))]
    return handlers, loggers, torch.get_rng_state().tolist()


def test_it_trains_as_the_command_does_twice_over_and_leaves_the_caller_alone(tiny):
    before = state_of_this_process()
    with redirect_stdout(io.StringIO()) as shown:  # as a notebook does
        run = wrn_train.train(*TINY, "data.val_size=10")
        again = wrn_train.train(*TINY, "data.val_size=10")
    assert state_of_this_process() == before
    assert run == again
    assert shown.getvalue().index("epoch 2/2") < shown.getvalue().index("Already finished")
    assert run.test_error == run.metrics[-1]["test_error"] == read_json(run.folder)["test_error"]
    assert run.metrics[-1]["val_error"] == run.result["val_error"]
    tiny("data.val_size=10", "run.dir=command").ok()
    assert_same_run(run.folder, "command")


@pytest.mark.parametrize(
    ("word", "named"), [("model.depth=11", "model.depth=11"), ("-m", "one run"), ("--help", "Nothing")]
)
def test_a_failure_is_an_exception(word, named):
    with pytest.raises(UserError, match=named):
        wrn_train.train(*TINY, word)


def test_an_interrupted_cell_saves_the_run():
    class Interrupting(io.StringIO):
        def write(self, text):
            if text.startswith("epoch") and not self.tell():
                super().write(text)
                raise KeyboardInterrupt
            return 0

    with redirect_stdout(Interrupting()), pytest.raises(KeyboardInterrupt):
        wrn_train.train(*TINY, "train.epochs=10000")
    assert read_json(only_run(), "run.json")["state"] == "interrupted"
    assert (only_run() / "checkpoint.pt").exists()
