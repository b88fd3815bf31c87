"""Tries operators in forked processes, so that PyTorch is imported once and a crash names its operator."""

import gc
import multiprocessing
import signal
from multiprocessing.connection import wait

import torch

from operator_sweep.trial import WRONG, Outcome, try_operator

# Of processor time, which a busy machine does not use up.
_SECONDS_FOR_AN_OPERATOR = 300


def _serve(connection, settings):
    while name := connection.recv():
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_AN_OPERATOR)
        connection.send(try_operator(name, settings))


class _Worker:
    def __init__(self, settings):
        # CUDA does not survive a fork.
        context = multiprocessing.get_context("fork" if settings.device == "cpu" else "spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, settings), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, name):
        self.name = name
        self.connection.send(name)

    def finish(self):
        try:
            return self.connection.recv()
        except EOFError:
            self.process.join()
            return Outcome(self.name, WRONG, [f"the process ended with status {self.process.exitcode}"])


def try_all(names, settings, count):
    """Yields each operator's outcome as it comes."""
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    gc.freeze()
    waiting, idle, busy = list(reversed(names)), [], {}
    while waiting or busy:
        while waiting and len(busy) < count:
            worker = idle.pop() if idle else _Worker(settings)
            worker.begin(waiting.pop())
            busy[worker.connection] = worker
        for worker in map(busy.pop, wait(list(busy))):
            yield worker.finish()
            if worker.process.is_alive():
                idle.append(worker)
    for worker in idle:
        worker.begin(None)
        worker.process.join()
    gc.unfreeze()
