"""All the days of some logs, laid out as `rlfw daily train` would meet them."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from rlfw.core.errors import UsageError
from rlfw.core.specs import EnvSpec
from rlfw.logs import hashing, inference
from rlfw.logs.features import cells_of
from rlfw.logs.inference import Finding
from rlfw.logs.intake import Delivery, Intake
from rlfw.logs.judge import Case, Judge
from rlfw.logs.lessons import Lesson
from rlfw.logs.schema import Schema, warn_of_unseen
from rlfw.logs.settings import LogFormat
from rlfw.logs.spool import Spool

_LOGGED = ("action", "reward", "propensity")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BacktestDay:
    lessons: list[Lesson]
    schema: Schema
    """With places for the day's own categories and arms."""
    form: LogFormat

    @property
    def rows(self) -> int:
        return sum(lesson.rows for lesson in self.lessons)

    def cases(self, first_row: int) -> Iterator[Case]:
        for case in Judge(self.lessons, self.schema, self.form).cases():
            if first_row < len(case):
                yield case.take(slice(max(0, first_row), None))
            first_row -= len(case)


@dataclass(frozen=True)
class Backtest:
    days: list[BacktestDay]
    spec: EnvSpec
    findings: list[Finding]
    has_propensities: bool
    fingerprint: str
    """Of the rows' values, so logs that are saved in another format keep it."""

    @property
    def rows(self) -> int:
        return sum(day.rows for day in self.days)

    @classmethod
    def read(cls, files: Delivery, form: LogFormat) -> Self:
        intake = Intake(form)
        inferred = inference.from_logs(files.logs, files.arms, form, intake.times)
        schema, days, warned = inferred.schema, [], False
        arms = len(schema.catalogue.live(form.arms.idle_days))
        rounds = intake.take(files, schema, Spool())
        schema.read_arms(files.arms, form, intake.times, None)
        for _, group in itertools.groupby(rounds, lambda due: due.today):
            lessons = [lesson for due in group for lesson in due.lessons]
            for lesson in lessons:
                if (other := schema.following(lesson, form.columns)) and not warned:
                    warned = True
                    _log.warning(
                        f"From day {lesson.name}, rlfw daily train would have other features "
                        f"({schema.changes(other)}). A run keeps those of the first day."
                    )
                schema.learn(lesson, form.columns)
            arms = max(arms, schema.catalogue.in_use())
            # The arms' numbers only grow, so the days can share them.
            catalogue, positions = copy.copy(schema.catalogue), copy.copy(schema.positions)
            frozen = dataclasses.replace(schema, catalogue=catalogue, positions=positions)
            days.append(BacktestDay(lessons, frozen, form))
        if not days:
            raise UsageError("No reward window closes within these logs. Give more days.")
        warn_of_unseen(schema.unseen)
        rows = sum(day.rows for day in days)
        spec = dataclasses.replace(schema.spec(arms), length=rows)
        return cls(days, spec, inferred.findings, *_survey(days))


def _survey(days: list[BacktestDay]) -> tuple[bool, str]:
    digest, has_propensities = xxhash.xxh128(repr([day.rows for day in days]).encode()), False
    for batch in (one for day in days for lesson in day.lessons for one in lesson.batches()):
        features = (one.prepare(cells_of(batch, one)) for one in days[0].schema.identity.columns)
        columns = [*map(batch.column, _LOGGED), *features]
        digest.update(hashing.combined(map(hashing.of_column, columns)).astype("<u8").tobytes())
        has_propensities |= not np.isnan(batch["propensity"].to_numpy()).all()
    return has_propensities, digest.hexdigest()
