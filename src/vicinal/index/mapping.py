"""Rows that are mapped from a file, and noticing that the file has been written to."""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np


class MappedFile:
    """Reading a map whose file has changed gives other values or, if the file is shorter, kills the process."""

    def __init__(self, mapping: mmap.mmap, path: Any) -> None:
        self._mapping = mapping
        self._name = "The mapped file" if path is None else str(path)
        self._descriptor = None
        with suppress(OSError, TypeError):  # without a name, only the size can be watched
            # An open file stays the same one when another is renamed into its place, and so does the map.
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
        self._first_stamp = self._stamp()
        self.check()

    @staticmethod
    def behind(table: Any) -> MappedFile | None:
        """The file that an array is a read-only view of, if it is one."""
        path = None
        while isinstance(table, np.ndarray):
            path = getattr(table, "filename", path)
            table = table.base
        table = table.obj if isinstance(table, memoryview) else table
        return MappedFile(table, path) if isinstance(table, mmap.mmap) and memoryview(table).readonly else None

    def _stamp(self) -> tuple[int, int]:
        written = 0 if self._descriptor is None else os.fstat(self._descriptor).st_mtime_ns
        try:
            return self._mapping.size(), written
        except OSError, ValueError:  # an anonymous map has no file
            return len(self._mapping), written

    def check(self) -> None:
        stamp = self._stamp()
        if stamp != self._first_stamp or stamp[0] < len(self._mapping):
            raise OSError(f"{self._name} has been written to since it was mapped. Map it, and build the index, again")
