"""One stored row, as it is shown."""

from rlfw.core.types import Array
from rlfw.debug.inspection.findings import Sample
from rlfw.debug.inspection.frames import SavedFrames
from rlfw.debug.inspection.subject import Subject
from rlfw.debug.inspection.tally import Columns

STACKS = ("observation", "next_observation")


def sample_of(
    position: int,
    row: Columns,
    scores: Array | None,
    subject: Subject,
    frames: SavedFrames | None = None,
) -> Sample:
    action = int(row["action"])
    # A bandit's row is a whole episode, so these say nothing.
    idle = () if subject.sequential else ("next_observation", "discount", "terminated", "truncated")
    fields = {name: value for name, value in row.items() if name not in ("action", *idle)}
    pictures = {n: frames.stack(int(fields.pop(n))) for n in STACKS if frames and n in fields}
    actions = range(subject.num_actions) if subject.num_actions else [action]
    return Sample(
        position=position,
        action=action,
        action_name=subject.action_name(action),
        values={name: value.item() for name, value in fields.items() if not value.ndim},
        vectors={name: one.flatten() for name, one in fields.items() if one.ndim and one.size},
        pictures=pictures,
        scores={} if scores is None else dict(zip(actions, scores.tolist(), strict=False)),
    )
