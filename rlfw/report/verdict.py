"""Says whether the leader of a ranking has won, and if not, what it would take."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rlfw.core.errors import counted
from rlfw.report import significance
from rlfw.report.bootstrap import FEWEST_FOR_IQM
from rlfw.report.standings import Standing

Code = Literal["winner", "undecided", "too_few_seeds", "unfinished", "leader_failed", "no_rival"]


@dataclass(frozen=True)
class Verdict:
    code: Code
    message: str
    winner: str | None = None
    seeds_needed: int | None = None
    """Per setting and task, if there are too few."""
    commands: Sequence[str] = ()
    """They add the seeds."""


def judge(standings: Sequence[Standing], unfinished: int) -> Verdict:
    """`standings` are in rank order. The leader has won if it beats each of the others."""
    if unfinished:
        return Verdict(
            "unfinished",
            f"No winner yet, with {counted(unfinished, 'run')} unfinished. "
            "These figures are provisional.",
        )
    contenders = [standing for standing in standings if standing.rank]
    if len(contenders) < 2:
        having = "only one setting has" if contenders else "no setting has"
        return Verdict("no_rival", f"Nothing to compare: {having} a score.")
    leader, *rivals = contenders
    if min(standing.seeds for standing in contenders) < significance.FEWEST_SEEDS:
        return _too_few(contenders)
    if lost := leader.failed + leader.unscored:
        return Verdict(
            "leader_failed",
            f"No winner: {leader.name} leads, but without {counted(lost, 'run')} that failed or "
            "gave no score, which may flatter it.",
        )
    threshold, largest = significance.THRESHOLD, 0.0
    for rival in rivals:
        p = significance.p_value(leader.merits, rival.merits)
        if p > threshold:
            return Verdict(
                "undecided",
                f"No winner: these seeds do not tell {leader.name} from {rival.name} "
                f"(p = {p:.2g}, and a winner needs {threshold:.2g} or less).",
            )
        largest = max(largest, p)
    beaten = rivals[0].name if len(rivals) == 1 else f"each of the other {len(rivals):,} settings"
    return Verdict(
        "winner",
        f"The winner is {leader.name}. It beats {beaten} "
        f"(p = {largest:.2g}, and a winner needs {threshold:.2g} or less).",
        winner=leader.name,
    )


def _too_few(contenders: Sequence[Standing]) -> Verdict:
    needed = significance.FEWEST_SEEDS
    fewest = min(standing.seeds for standing in contenders)
    even = all(standing.seeds == fewest for standing in contenders)
    message = (
        f"Too few seeds to name a winner: {f'{fewest} each' if even else f'as few as {fewest}'}. "
        f"It takes at least {needed} each, and {FEWEST_FOR_IQM} for an interval."
    )
    unused = 1 + max(run.setup.seed for standing in contenders for run in standing.runs)
    seeds = ",".join(map(str, range(unused, unused + FEWEST_FOR_IQM - fewest)))
    # A setting needs its seeds from one sweep only.
    sweeps = dict.fromkeys(
        next((run.sweep for run in group.runs if run.sweep), None)
        for standing in contenders
        for group in standing.groups
        if len(group.scores) < FEWEST_FOR_IQM
    )
    commands = [f"rlfw resume {shlex.quote(str(sweep))} seed={seeds}" for sweep in sweeps if sweep]
    return Verdict("too_few_seeds", message, seeds_needed=needed, commands=commands)
