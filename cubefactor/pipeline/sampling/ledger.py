"""The record of paid calls, which every worker shares and which outlives a crash."""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cubefactor.errors import CubefactorError, InputError, StoppedError
from cubefactor.tasks.samplers.base import Samples, Tally


@dataclass(frozen=True)
class Ledger:
    """A call is charged its estimate before it is sent, and its reported time once it is answered."""

    path: Path
    budget: float  # seconds of QPU access, for all calls on record

    @classmethod
    def open(cls, path: str, budget: float) -> Self:
        if "://" in path:
            raise InputError(f"paid calls cannot be recorded at {path}: give --qpu-ledger a path that all workers see")
        file = Path(path).expanduser().absolute()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(file)) as database:
                database.executescript(
                    "CREATE TABLE IF NOT EXISTS calls (key TEXT, seconds REAL, problem TEXT, codes BLOB, tally TEXT);"
                    "CREATE INDEX IF NOT EXISTS by_key ON calls (key, seconds);"
                )
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"paid calls cannot be recorded in {file}: {error}") from None
        return cls(file, budget)

    def spent(self) -> float:
        with self._transaction() as database:
            return database.execute("SELECT total(seconds) FROM calls").fetchone()[0]

    def answer(self, key: str) -> Samples | None:
        with self._transaction() as database:
            row = database.execute("SELECT codes, tally FROM calls WHERE key = ? AND tally NOTNULL", [key]).fetchone()
        return row and Samples(np.load(io.BytesIO(row[0])), Tally(*json.loads(row[1])))

    def enter(self, key: str, estimate: float) -> tuple[int, str | None]:
        """The entry and problem ID of a call that the solver holds already, or else a new entry within the budget."""
        with self._transaction() as database:
            if row := database.execute(
                "SELECT rowid, problem FROM calls WHERE key = ? AND problem NOTNULL", [key]
            ).fetchone():
                return row
            (spent,) = database.execute("SELECT total(seconds) FROM calls").fetchone()
            if spent + estimate > self.budget:
                raise StoppedError(
                    f"stopped at the QPU budget: {spent:.3f} s of {self.budget:g} s are spent, and the next call needs "
                    f"{estimate:.3f} s. Repeat with a larger --qpu-budget to go on"
                )
            return database.execute(
                "INSERT INTO calls (key, seconds) VALUES (?, ?)", [key, estimate]
            ).lastrowid or 0, None

    def accept(self, entry: int, problem: str | None) -> None:
        with self._transaction() as database:
            database.execute("UPDATE calls SET problem = ? WHERE rowid = ?", [problem, entry])

    def settle(self, entry: int, samples: Samples) -> None:
        np.save(codes := io.BytesIO(), samples.codes)
        values = samples.tally.qpu_seconds, codes.getvalue(), json.dumps(samples.tally), entry
        with self._transaction() as database:
            database.execute("UPDATE calls SET seconds = ?, codes = ?, tally = ? WHERE rowid = ?", values)

    def refund(self, entry: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM calls WHERE rowid = ?", [entry])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self.path.is_file():
            raise CubefactorError(f"a worker cannot see {self.path}: give --qpu-ledger a path that all workers see")
        with closing(sqlite3.connect(self.path, timeout=300)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database
