"""This process's line to gpufit: the orders that came, and what is to be said in return."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from gpufit.core.doubts import EVERYTHING, Direction, Doubt, Notes, Parts
from gpufit.measure.virtual.protocol import PROGRESS, Orders, write_whole


class Channel:
    folder: Path
    orders: Orders
    stop: Callable[[], NoReturn]  # reports what has been seen, and waits to be killed

    def __init__(self) -> None:
        self.notes = Notes()
        self.world_size = 1
        self.skipped_native_code = False
        self.paged_bytes = 0  # optimizer state outside torch's allocator

    def open(self, folder: Path) -> None:
        self.folder, self.orders = folder, Orders.read(folder)

    def show_progress(self, text: str) -> None:
        write_whole(self.folder / PROGRESS, text)

    def assume(self, message: str) -> None:
        if message not in self.notes.assumptions:
            self.notes.assumptions.append(message)

    def warn(self, message: str) -> None:
        if message not in self.notes.warnings:
            self.notes.warnings.append(message)

    def doubt(self, message: str, direction: Direction, parts: Parts = EVERYTHING) -> None:
        if Doubt(message, direction, parts) not in self.notes.doubts:
            self.notes.doubt(message, direction, parts)

    def give_up(self, what: str) -> NoReturn:
        """End the run at something that the virtual GPU cannot do."""
        self.doubt(f"The virtual GPU cannot run {what}, so the program was stopped there.", "adds")
        self.stop()


channel = Channel()
