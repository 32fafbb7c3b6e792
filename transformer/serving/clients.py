"""Tells the threads that work on a request when its client has hung up."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


class HungUpError(Exception):
    """Ends the work on a request whose answer nobody waits for."""


class Client:
    """The sender of one request. Its methods may be called from any thread."""

    def __init__(self) -> None:
        self._hung_up = Future[None]()

    def hang_up(self) -> None:
        """Marks the client as gone. It is called at most once."""
        self._hung_up.set_result(None)

    def check(self) -> None:
        """Raises HungUpError if the client is gone."""
        if self._hung_up.done():
            raise HungUpError

    def run(self, work: Callable[[], Result]) -> Result:
        """Returns the result of `work`, unless the client has gone while it waited for its turn."""
        self.check()
        return work()

    def on_hang_up(self, callback: Callable[[], object]) -> None:
        """Calls `callback` when the client hangs up, or at once if it is gone already."""
        self._hung_up.add_done_callback(lambda _: callback())
