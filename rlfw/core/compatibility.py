"""Checks, from what they declare, that an env, a buffer and an agent can work together."""

from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.specs import Demand, Draining, EnvSpec, Sampling


def most_added_at_once(env: EnvSpec, demand: Demand) -> int:
    """The room that one step may need. A bandit's rows can be taken one at a time."""
    return env.num_envs * demand.n_step if env.sequential else 1


def check_length(steps: int, length: int | None) -> None:
    """Raises `MisfitError` if the env's data ends before `steps`."""
    if length is not None and steps > length:
        raise MisfitError(
            f"run.steps={steps} is beyond the env's data, which ends after {length:,} rows. "
            "Lower it, or set run.steps=null for all of them."
        )


def check_fit(env: EnvSpec, capacity: int, demand: Demand) -> None:
    """Raises `UsageError` unless a buffer of `capacity` can meet `demand` in `env`."""
    match demand.schedule:
        case Draining() if env.recorded:
            raise UsageError(
                "This agent learns from its own rollouts, and a data set has those of another "
                "policy. Use agent=bc, or agent=cql."
            )
        case Sampling(starts=starts) if starts > capacity:
            raise UsageError(
                f"agent.learning_starts={starts} is above buffer.capacity={capacity}, so the "
                "first steps would be dropped unseen. Lower the one or raise the other."
            )
        case Sampling(batch_size=batch_size) if batch_size > capacity:
            raise UsageError(
                f"agent.batch_size={batch_size} is above buffer.capacity={capacity}. "
                "Lower the one or raise the other."
            )
        case Draining(every=int(every), whole=True) if capacity < (
            needed := -(-every // env.num_envs) * env.num_envs
        ):
            raise UsageError(
                f"buffer.capacity={capacity} cannot hold a rollout of agent.train_every={every} "
                f"steps. Raise it to {needed} or more."
            )
        case Draining() if capacity < (needed := most_added_at_once(env, demand)):
            raise UsageError(
                f"buffer.capacity={capacity} cannot hold one step of env.num_envs={env.num_envs}, "
                f"and this agent learns from every transition. Raise it to {needed} or more."
            )
