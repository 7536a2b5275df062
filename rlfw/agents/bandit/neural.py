"""A bandit that predicts rewards with a network, and retrains it day by day."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np

from rlfw.agents.bandit.adaptive import AdaptiveBandit
from rlfw.agents.bandit.base import Rows, ScoringInput
from rlfw.agents.bandit.decay import AdaptiveDecay
from rlfw.agents.bandit.frozen import FrozenNetwork
from rlfw.agents.bandit.memory import ReplayMemory, systematic_sample
from rlfw.agents.bandit.posteriors import LastLayerPosterior, Predictions
from rlfw.agents.bandit.rewards import RewardScale
from rlfw.agents.bandit.settings import NeuralBanditSettings
from rlfw.core.errors import TrainingError
from rlfw.core.extensions import FeatureMap
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Learned

# The replay ratio: however long a day is, its updates take this many rows for each new one. Once
# the network has learned a hundred thousand rows, each new one changes less, and the ratio falls.
_REPLAY, _MIN_REPLAY, _SETTLED_ROWS = 4, 1.25, 100_000
# The error on unlearned rows, in deviations of the reward, from which a day gets all its updates.
_ERROR_FOR_ALL_UPDATES = 0.3
# The features under the posterior move, so it is fitted anew, on a sample of the memory, whenever
# the rows that were merely added to it reach this share of the memory.
_REFIT_SHARE = 0.1
_POSTERIOR_ROWS, _POSTERIOR_ROWS_PER_ARM = 1024, 16
_CHUNK_ROWS = 8192
_SOFT_LIMIT = 3.0
_ALPHAS = {"ucb": 0.5, "thompson": 1.0}


class NeuralBandit(AdaptiveBandit):
    """Trains a reward network on each day's rows, and on a replay memory of earlier ones."""

    _rounding = 1e-6  # The network is float32.

    def __init__(
        self, settings: NeuralBanditSettings, env: EnvSpec, seed: int, device: Device
    ) -> None:
        width = settings.features(env)
        per_pair = max(width, settings.samples) if settings.has_posterior else 4
        super().__init__(settings, env, seed, per_pair)
        self._settings = settings
        self._rng = generator(seed, "learning")
        if device.trains:
            from rlfw.agents.bandit.network import NetworkTrainer  # It imports TensorFlow.

            self._trainer = NetworkTrainer(settings, env, seed, device)
            self.variables, self.graphs = self._trainer.variables, self._trainer.graphs
        self._network = self._trainer if device.trains else FrozenNetwork()
        self.memory = ReplayMemory(self._context_size, env.arm_features)
        self._scale = RewardScale(log=settings.loss != "squared")
        self._decay = AdaptiveDecay()
        self._rows_since_refit = 0
        self._labels: tuple[int, Array | int] = 0, 0
        self._last_layer = None
        if settings.has_posterior:
            shared = env.arm_features > 0
            self._last_layer = LastLayerPosterior(width, self._slots.capacity, shared=shared)

    def _predict(self, inputs: ScoringInput) -> tuple[Array, Array]:
        settings, action_set, xp = self._settings, inputs.action_set, inputs.action_set.xp
        contexts, arms = _soft_clip(inputs.contexts, xp), _soft_clip(inputs.arm_features, xp)
        features, arm_weights = self._network.embed(contexts, inputs.slots, arms, xp)
        output = xp.asarray(xp.matmul(features, xp.transpose(arm_weights)), np.float64)
        rewards = self._scale.reward(output, xp)
        excess = self._excess(rewards, inputs)
        rewards, output = rewards + excess, output + excess / self._scale.unit
        if self._last_layer:
            uncertainty = self._last_layer.uncertainty(features, arm_weights, inputs.slots, xp)
            if settings.exploration == "ucb":
                return rewards, action_set.upper_bound(output, uncertainty, self._alpha)
            samples, seed = settings.samples, self._posterior_seed
            return rewards, action_set.thompson(output, uncertainty, self._alpha, samples, seed)
        if settings.exploration == "squarecb":
            # The rate of SquareCB's regret bound.
            gamma = settings.greed * math.sqrt(self._env.num_actions * self._scale.rows)
            standardized = (rewards - self._scale.mean) / self._scale.unit
            return rewards, action_set.inverse_gap(standardized, gamma)
        return rewards, action_set.mix_uniform(action_set.greedy(output), settings.epsilon)

    @property
    def _alpha(self) -> float:
        given = self._settings.alpha
        return _ALPHAS[self._settings.exploration] if given is None else given

    def _check_rewards(self, reward: Array) -> None:
        if self._settings.loss == "log" and (outside := (reward < 0) | (reward > 1)).any():
            raise TrainingError(
                f"agent.loss=log needs rewards from 0 to 1, but one is {reward[outside][0]:g}. "
                "Use agent.loss=squared."
            )

    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        memory, today = self.memory, len(rows.action)
        self._trainer.forget(reused)
        raw = self._cap_outliers(rows, reused)
        rows = raw._replace(
            context=_soft_clip(raw.context), arm_features=_soft_clip(raw.arm_features)
        )
        output, hidden, last_chunk = self._forward(rows)
        discount = self._choose_discount(raw, lambda: raw.reward - self._scale.reward(output), days)
        self._remember(rows, discount)
        error = self._scale.error(output, rows.reward)
        memory.error[-today:] = np.abs(error)
        if self.rows_learned:
            for start in range(0, today, _CHUNK_ROWS):
                self._decay.observe(error[start:][:_CHUNK_ROWS], hidden[start:][:_CHUNK_ROWS])
        elif not self._scale.log:
            self._decay.begin(rows.context)
        unseen_error = math.sqrt(np.mean(memory.error[-today:] ** 2))

        self._rows_since_refit += today
        stale = self._rows_since_refit >= _REFIT_SHARE * len(memory)
        if stale or today > _CHUNK_ROWS:
            self._rows_since_refit = 0
            learned = self._train(today, unseen_error)
            if self._last_layer:
                self._last_layer.refit(*self._posterior_sample())
        elif self._last_layer:
            # This update of the posterior shares nothing with training, so a second core takes it.
            latest = self._predictions(*last_chunk, rows.reward)
            with ThreadPoolExecutor(1) as second:
                adding = second.submit(self._last_layer.update, latest, 1.0, discount, reused)
                learned = self._train(today, unseen_error)
                adding.result()
        else:
            learned = self._train(today, unseen_error)

        memory.subsample(self._settings.memory, self._rng)
        more = {"unseen_error": unseen_error, "memory_rows": float(len(memory))}
        return Learned(
            learned.updates, {**learned.metrics, **more, **self._drift_metrics(discount)}
        )

    def _remember(self, rows: Rows, discount: float) -> None:
        memory = self.memory
        memory.discount(discount)
        memory.append(rows, *self._labels)
        if self._settings.loss == "auto" and self._scale.log and not _is_binary(rows.reward):
            self._scale = dataclasses.replace(self._scale, log=False, deviation=0.0)
        self._scale = self._scale.updated(rows.reward, discount)

    def _forward(self, rows: Rows) -> tuple[Array, Array, tuple[Array, Array, Array]]:
        """Returns the outputs, the hidden layer's part of them, and the last chunk's terms."""
        units, outputs, hidden = self._settings.hidden_units[-1], [], []
        for start in range(0, len(rows.action), _CHUNK_ROWS):
            chunk = rows.take(slice(start, start + _CHUNK_ROWS))
            features, arm_weights, _ = terms = self._terms(chunk)
            outputs.append(np.vecdot(features, arm_weights).astype(np.float64))
            hidden.append(np.vecdot(features[:, :units], arm_weights[:, :units]))
        return np.concatenate(outputs), np.concatenate(hidden), terms

    def _updates_due(self, today: int, error: float) -> int:
        """Returns the day's number of updates, which is lower if the day was well predicted."""
        settings = self._settings
        relative = error / (self._scale.unit if self._scale.log else 1)
        earned = settings.updates_per_day * min(1, relative / _ERROR_FOR_ALL_UPDATES)
        replay = max(_MIN_REPLAY, _REPLAY * min(1, _SETTLED_ROWS / self._scale.rows))
        return math.ceil(max(earned, replay * today / settings.batch_size))

    def _train(self, today: int, unseen_error: float) -> Learned:
        """Trains on each of today's rows, and on rows drawn by importance from all."""
        decay = self._settings.weight_decay
        decay = max(self._decay.strength, self._decay.floor) if decay is None else decay
        memory, shape, scale = self.memory, self._trainer.burst_shape, self._scale
        size = math.ceil(self._updates_due(today, unseen_error) / shape[0]) * math.prod(shape)
        expected = (size - today) * memory.importance()
        drawn = systematic_sample(expected, size - today, self._rng)
        expected[-today:] += 1
        order = self._rng.permutation(np.append(drawn, np.arange(-today, 0)))
        total, loss, norms = memory.weight.sum(), 0.0, []
        for burst in order.reshape(-1, *shape):
            rows, share = memory.rows.take(burst), memory.weight[burst] / total / expected[burst]
            by_slot = rows._replace(action=self._slots.find(rows.action))
            output, norm = self._trainer.train(by_slot, size * share, scale, decay / total)
            norms.append(norm)
            memory.error[burst] = np.abs(scale.error(output, rows.reward))
            loss += float(np.sum(share * scale.loss(output, rows.reward)))
        if not scale.log:
            self._decay.observe_noise(memory.error[burst], share)
        if not math.isfinite(loss):
            raise TrainingError(f"The loss is {loss}. Lower agent.learning_rate.")
        metrics = {"loss": loss, "gradient_norm": float(np.mean(norms)), "weight_decay": decay}
        return Learned(size // self._settings.batch_size, metrics)

    def _posterior_sample(self) -> tuple[Predictions, Array]:
        """Returns predictions for a sample of the memory, and the sample's importance weights."""
        memory = self.memory
        count = _POSTERIOR_ROWS + _POSTERIOR_ROWS_PER_ARM * self._env.num_actions
        sample, weight = np.arange(len(memory)), memory.weight
        if len(memory) > count:
            mass = memory.importance()
            if not self._env.arm_features:  # A rare arm's posterior needs its few rows.
                slot = self._slots.find(memory.rows.action)
                rarity = 1 / np.bincount(slot)[slot]
                mass = 2 * mass + rarity / rarity.sum()
            sample, times = np.unique(systematic_sample(mass, count, self._rng), return_counts=True)
            weight = weight[sample] * times / (count * mass[sample] / mass.sum())
        rows = memory.rows.take(sample)
        seen = self._predictions(*self._terms(rows), rows.reward)
        memory.error[sample] = np.abs(seen.error)
        return seen, weight

    def _terms(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Returns each row's features, its arm's weights, and its arm's slot."""
        slot = self._slots.find(rows.action)
        return *self._trainer.embed(rows.context, slot, rows.arm_features), slot

    def _predictions(
        self, features: Array, weights: Array, slot: Array, reward: Array
    ) -> Predictions:
        scale, output = self._scale, np.vecdot(features, weights).astype(np.float64)
        probability = scale.predicted(output) if scale.log else None
        return Predictions(features, weights, slot, scale.error(output, reward), probability)

    def _remapped(self, state: State, features: FeatureMap) -> State:
        """Rearranges the network and the memory for new features, and resets the posterior.

        A rescaled feature keeps its weights, which the next day's updates fit to the memory.
        """
        clipped = state["memory/context"]
        # The inverse of `_tamed`.
        raw = clipped.clip(-_SOFT_LIMIT, _SOFT_LIMIT) * np.exp(
            np.maximum(np.abs(clipped, dtype=float) / _SOFT_LIMIT - 1, 0)
        )
        changed = (features.scale != 1) | (features.shift != 0)
        rescaled = _soft_clip(features.take(raw) * features.scale + features.shift)
        blank = self._model_state()
        return {
            **self._trainer.remapped(state, features, clipped.shape[1]),
            **prefixed("last_layer", section("last_layer", blank)),
            "memory/context": np.where(changed, rescaled, features.take(clipped)),
        }

    def inherit(self, state: State, features: FeatureMap) -> None:
        super().inherit(state, features)
        if self._last_layer and len(self.memory):
            self._last_layer.refit(*self._posterior_sample())

    def examine(self, observation: Array) -> Mapping[str, float]:
        """Measures the dead units of the last hidden layer, on which the arms are scored."""
        no_arms = np.empty(0, np.int64), np.empty((0, self._env.arm_features), np.float32)
        features, _ = self._trainer.embed(_soft_clip(self._flat(observation)), *no_arms)
        hidden = features[:, : self._settings.hidden_units[-1]]
        return {"dead_units": float(np.mean(~hidden.any(axis=0)))}

    def label_rows(self, day: int, units: Array) -> None:
        self._labels = day, units

    def without_rows(
        self, load: Callable[[str], Array], dropped: Callable[[Array, Array], Array]
    ) -> State:
        kept = self.memory.without_rows(lambda name: load(f"memory/{name}"), dropped)
        return prefixed("memory", kept)

    def weights(self) -> Mapping[str, Array]:
        posterior = self._last_layer.get_state() if self._last_layer else {}
        scale = np.array(dataclasses.astuple(self._scale))
        return self._network.weights() | prefixed("last_layer", posterior) | {"reward_scale": scale}

    def _model_state(self) -> State:
        return self._trainer.get_state() | {
            **prefixed("memory", self.memory.get_state()),
            **prefixed("last_layer", self._last_layer.get_state() if self._last_layer else {}),
            "reward_scale": dataclasses.asdict(self._scale),
            "weight_decay": dataclasses.asdict(self._decay),
            "rows_since_refit": self._rows_since_refit,
            "learning_rng": self._rng.bit_generator.state,
        }

    def _set_model_state(self, state: State) -> None:
        self._network.set_state(state)
        self.memory.set_state(section("memory", state))
        if self._last_layer:
            self._last_layer.set_state(section("last_layer", state))
        self._scale = RewardScale(**state["reward_scale"])
        self._decay = AdaptiveDecay(**state["weight_decay"])
        self._rows_since_refit = state["rows_since_refit"]
        self._rng.bit_generator.state = state["learning_rng"]


def _is_binary(reward: Array) -> bool:
    return bool(np.all((reward == 0) | (reward == 1)))


def _soft_clip(inputs: Array, xp: ModuleType = np) -> Array:
    """Keeps inputs up to a limit and is logarithmic beyond, so that no outlier swamps the rest."""
    x, limit = xp.asarray(inputs, np.float32), np.float32(_SOFT_LIMIT)
    if xp is np:  # Quicker, since few entries are beyond the limit.
        far, x = np.abs(x) > limit, np.array(x)
        x[far] = np.copysign(limit, x[far]) * (1 + np.log(np.abs(x[far]) / limit))
        return np.asarray(x)
    within = xp.minimum(xp.maximum(x, -limit), limit)  # TensorFlow's clip has no form in ONNX.
    clipped: Array = within * (1 + xp.log(xp.maximum(xp.abs(x), limit) / limit))
    return clipped
