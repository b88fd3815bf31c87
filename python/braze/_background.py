"""Compiles a graph on another thread, which needs the GIL only to end a phase."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from braze import _native

Compiled = tuple["_native.Program", "_native.Report"]
PhaseEnded = Callable[[str], None]


class BackgroundCompilation:
    def __init__(self, compile_graph: Callable[[PhaseEnded], Compiled], phase_ended: PhaseEnded) -> None:
        self._outcome: Future[Compiled] = Future()
        self._is_accepted_or_done = threading.Event()
        self._phase_ended = phase_ended
        threading.Thread(target=self._run, args=(compile_graph,), name="braze").start()

    def _run(self, compile_graph: Callable[[PhaseEnded], Compiled]) -> None:
        try:
            self._outcome.set_result(compile_graph(self._end_phase))
        except BaseException as error:
            self._outcome.set_exception(error)
        self._is_accepted_or_done.set()

    def _end_phase(self, name: str) -> None:
        self._phase_ended(name)
        if name == "generate":
            self._is_accepted_or_done.set()

    def goes_on_after_generating(self) -> bool:
        """Waits for the end, or until the code is generated: from then on the graph cannot be refused."""
        self._is_accepted_or_done.wait()
        return not self._outcome.done()

    def result(self) -> Compiled:
        return self._outcome.result()
