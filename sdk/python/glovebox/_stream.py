"""What output, attachments and watches share: items that come until an end, or until `close`."""

import abc
from collections.abc import Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
Self = TypeVar("Self", bound="Stream[Any]")


class Stream(Iterator[Item]):
    @abc.abstractmethod
    def _next(self) -> Item | None:
        """None at the end, since a StopIteration cannot be handed to an event loop."""

    @abc.abstractmethod
    def close(self) -> None:
        """Hangs up, as leaving `with` does."""

    def __next__(self) -> Item:
        if item := self._next():
            return item
        raise StopIteration

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
