"""DQN (Mnih et al. 2015), as pieces given to the Q-learner."""

from rlfw.agents.q import losses
from rlfw.agents.q.exploration import EpsilonGreedy
from rlfw.agents.q.heads import QHead
from rlfw.agents.q.learner import QLearner
from rlfw.agents.schedules import Linear
from rlfw.agents.settings import DQNSettings
from rlfw.core.specs import Device, EnvSpec


def dqn(settings: DQNSettings, env: EnvSpec, seed: int, device: Device) -> QLearner:
    penalty = {"huber": losses.huber, "squared": losses.squared}[settings.loss]
    epsilon = Linear(settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps)
    return QLearner(
        settings,
        env,
        seed,
        device,
        head=QHead(env.num_actions, settings.dueling),
        loss=losses.TDLoss(penalty, settings.double),
        exploration=EpsilonGreedy(epsilon, settings.eval_epsilon),
    )
