"""The network that agents are built on: encoders, dense layers, a memory and a head."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import gin
import keras
import tensorflow as tf

from rlfw.agents.convolutions import CONVOLUTIONS, auto_convolutions
from rlfw.agents.graphs import map_tensors
from rlfw.agents.layers import Features, FrameInput, Layers, with_sliced_pooling
from rlfw.agents.patches import with_distinct_patches
from rlfw.agents.settings import MemorySettings, NetworkSettings
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.types import Array, Values, named_arrays

_VECTOR_UNITS = 64


@gin.configurable(module="rlfw", allowlist=["activation"])
def dense_layers(
    layers: Layers,
    x: Features,
    units: Sequence[int],
    layer_norm: bool,
    activation: str = "relu",
    memory_units: int = 0,
) -> Features:
    """The dense layers. A memory goes before the last, which reads it beside the present step."""
    for index, width in enumerate(units):
        if memory_units and index == len(units) - 1:
            x = _with_memory(layers, x, memory_units)
        # Noise in a layer that reads the observation would drown its smaller entries.
        reads_observation = not layers.hidden
        x = layers.dense(f"dense_{index}", x, width, may_be_noisy=not reads_observation)
        if layer_norm:
            x = layers.layer_norm(f"layer_norm_{index}", x)
        x = layers.activation(x, activation)
    return _with_memory(layers, x, memory_units) if memory_units and not units else x


def _with_memory(layers: Layers, x: Features, units: int) -> Features:
    return _joined(layers, [x, layers.memory(x, units)])


def _joined(layers: Layers, parts: list[Features]) -> Features:
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate(dtype=layers.precision)(parts)


def _flat(layers: Layers, x: Features) -> Features:
    if len(x.shape) == 2:
        return x
    return keras.layers.Reshape((math.prod(x.shape[1:]),), dtype=layers.precision)(x)


@contextlib.contextmanager
def _seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seeds `random`, from which the initializers of a plugin's own Keras layers take seeds."""
    before = random.getstate()
    random.seed(derive_seed(seed, purpose))
    try:
        yield
    finally:
        random.setstate(before)


def _named_variables(model: keras.Model, layers: Layers) -> Iterator[tuple[str, keras.Variable]]:
    """Yields each variable with a stable name, `LAYER/VARIABLE`.

    A plugin's own layers are named by position, since Keras numbers them through the whole process.
    """
    for number, layer in enumerate(model.layers):
        for index, variable in enumerate(layer.variables):
            name = layers.names.get(layer.name)
            yield f"{name}/{variable.name}" if name else f"layer_{number}/{index}", variable


def _tensors_of(
    named: Mapping[str, keras.Variable], among: Iterable[keras.Variable]
) -> dict[str, tf.Variable]:
    ids = set(map(id, among))
    return {name: variable.value for name, variable in named.items() if id(variable) in ids}


def _duplicate_single_row(rows: tf.Tensor) -> tf.Tensor:
    """Repeats a batch of one row, and returns a larger batch as it is, with no copy.

    For a batch of one, TensorFlow gives oneDNN the filters in a layout that has no fast
    convolution on processors without AVX-512. There one row takes 20 times as long as two.
    """
    copies = 1 + tf.cast(tf.equal(tf.shape(rows)[0], 1), tf.int32)
    tiled = tf.tile(rows, [copies, *[1] * (len(rows.shape) - 1)])
    return tf.ensure_shape(tiled, (None, *rows.shape[1:]))


class Memory(NamedTuple):
    """Where a recurrent network starts from, for rows that are `[time * batch, ...]`."""

    state: tf.Tensor
    """`[batch, units]`."""
    first: tf.Tensor | None = None
    """`[time, batch]`: whether a row begins an episode, which clears the state. None: one step."""

    @classmethod
    def of_sequences(cls, states: tf.Tensor, first: tf.Tensor, length: int) -> Self:
        """Takes the stored state before each row, and keeps that of each sequence's first row."""
        return cls(states[: states.shape[0] // length], tf.reshape(first, (length, -1)))


Torso = str | Callable[[Layers, Features], Features]
"""The name of a built-in torso, or a plugin's network."""


Inherited = Literal["all", "torso", "nothing"]


class Network:
    """A torso (convolutions, if any), dense layers and a head, on observations `[batch, ...]`.

    The head is always in float32, since action values differ by less than bfloat16 can hold.
    """

    def __init__(
        self,
        env: EnvSpec,
        device: Device,
        *,
        kind: Torso,
        hidden_units: Sequence[int],
        head: Callable[[Layers, Features], Features],
        seed: int,
        layer_norm: bool = False,
        convolution_norm: bool = False,
        motion_gain: float = 0.0,
        frame_mean: float | None = None,
        noise_scale: float = 0.0,
        precision: str = "float32",
        normalize: Callable[[Values], Values] | None = None,
        activation: str | None = None,
        orthogonal: bool = False,
        action_size: int = 0,
        memory_units: int = 0,
    ) -> None:
        """With an `action_size` it also reads an action, as a critic does.

        An `activation` of None leaves that of the dense layers to gin.
        """
        self.has_convolutions = kind != "mlp" and bool(env.frame_arrays)
        self.xla_wins = not self.has_convolutions
        """On a CPU, XLA wins on small dense networks and loses on convolutions."""
        self._pairs_rows = self.has_convolutions and not device.is_gpu
        self._normalize = normalize

        layers = Layers(
            seed,
            device,
            noise_scale=noise_scale,
            normalised=convolution_norm,
            orthogonal=orthogonal,
        )
        layers.precision = precision
        arrays = {
            name: keras.Input(
                spec.shape,
                dtype="float32" if normalize and name in env.vector_arrays else spec.dtype,
            )
            for name, spec in sorted(named_arrays("", env.observation).items())
        }
        frame_input = functools.partial(FrameInput, device, precision, motion_gain, mean=frame_mean)
        with _seeded(seed, "network"):
            x = _encoded(layers, arrays, env, kind, frame_input)
        action = [keras.Input((action_size,))] if action_size else []
        options = {"activation": activation} if activation else {}
        x = _joined(layers, [x, *action])
        x = dense_layers(layers, x, hidden_units, layer_norm, memory_units=memory_units, **options)
        layers.precision = "float32"
        with _seeded(seed, "head"):
            output = head(layers, x)

        self.noise_size, self.memory_units = layers.noise_size, memory_units
        noise = [layers.noise] if self.noise_size else []
        inputs = _unwrapped([*arrays.values(), *action, *noise, *layers.memory_inputs])
        self._model = keras.Model(
            inputs, (output, layers.memory_output) if memory_units else output
        )
        self._with_hidden = keras.Model(inputs, [*layers.hidden, *tf.nest.flatten(output)])
        self._hidden_count = len(layers.hidden)
        named = dict(_named_variables(self._model, layers))
        self.variables = _tensors_of(named, self._model.variables)
        """All its state: the weights, and the seeds from which dropout draws."""
        self.weights = _tensors_of(named, self._model.weights)
        """What its output depends on: `trainable`, and batch normalisation's statistics."""
        self.trainable = _tensors_of(named, self._model.trainable_weights)
        self._head = self.weights.keys() - _tensors_of(named, keras.Model(inputs, x).weights).keys()
        if device.compiles(self.xla_wins):
            self._model = with_sliced_pooling(self._model)
        elif self.has_convolutions and device.distinct_patches:
            self._model = with_distinct_patches(self._model, device)

    def __call__(
        self,
        observation: Values,
        noise: tf.Tensor | None = None,
        training: bool = False,
        *,
        action: tf.Tensor | None = None,
        memory: Memory | None = None,
    ) -> Any:
        """Applies the network. `noise` is standard normal, `[batch or 1, noise_size]`, or None."""
        return self.with_state(observation, noise, training, action=action, memory=memory)[0]

    def with_state(
        self,
        observation: Values,
        noise: tf.Tensor | None = None,
        training: bool = False,
        *,
        action: tf.Tensor | None = None,
        memory: Memory | None = None,
    ) -> tuple[Any, tf.Tensor | None]:
        """Returns the head's output, and a recurrent network's state after each row."""
        rows = tf.nest.flatten(observation)[0]
        in_sequences = memory is not None and memory.first is not None
        if paired := self._pairs_rows and rows.shape[0] in (None, 1) and not in_sequences:
            given = observation, action, memory
            observation, action, memory = map_tensors(_duplicate_single_row, given)
        result = self._model(self._inputs(observation, noise, action, memory), training=training)
        if paired:
            result = map_tensors(lambda x: x[: tf.shape(rows)[0]], result)
        return tuple(result) if self.memory_units else (result, None)

    def _inputs(
        self,
        observation: Values,
        noise: tf.Tensor | None = None,
        action: tf.Tensor | None = None,
        memory: Memory | None = None,
    ) -> object:
        inputs = tf.nest.flatten(self._normalize(observation) if self._normalize else observation)
        if action is not None:
            inputs.append(action)
        if self.noise_size:
            inputs.append(tf.zeros((1, self.noise_size)) if noise is None else noise)
        if self.memory_units:
            state, first = memory or Memory(tf.zeros((tf.shape(inputs[0])[0], self.memory_units)))
            inputs += [state, tf.zeros((1, 1)) if first is None else tf.cast(first, tf.float32)]
        return _unwrapped(inputs)

    def unfit(self, weights: Mapping[str, Array]) -> list[str]:
        """Lists the weights that have no match. A noisy layer can start from a plain one."""
        return [
            name
            for name, own in self.weights.items()
            if (weights[name].shape != own.shape if name in weights else "_noise" not in name)
        ]

    def start_from(self, weights: Mapping[str, Array]) -> Inherited:
        """Takes another network's weights, layer by layer. Takes none unless its torso fits."""
        if (unfit := {*self.unfit(weights)}) - self._head:
            return "nothing"
        afresh = {name.partition("/")[0] for name in unfit}
        for name, own in self.weights.items():
            if name in weights and name.partition("/")[0] not in afresh:
                own.assign(weights[name])
        return "torso" if unfit else "all"

    def dead_share(self, observation: Values) -> tf.Tensor:
        """Returns the share of hidden units and filters whose output is 0 for every row."""
        hidden = tf.nest.flatten(self._with_hidden(self._inputs(observation)))[: self._hidden_count]
        if not hidden:
            return tf.constant(0.0)
        dead = [tf.reduce_all(x == 0, axis=range(x.shape.rank - 1)) for x in hidden]
        return tf.reduce_mean(tf.cast(tf.concat(dead, axis=0), tf.float32))


def _unwrapped(inputs: list[Features]) -> Features:
    return inputs[0] if len(inputs) == 1 else inputs


def _encoded(
    layers: Layers,
    arrays: dict[str, Features],
    env: EnvSpec,
    kind: Torso,
    frame_input: Callable[[int, str], FrameInput],
) -> Features:
    """Makes one vector of an observation's arrays.

    Each picture has a torso of its own, and beside pictures each vector has a dense layer, so that
    a few numbers are not lost among thousands. Without pictures, the vectors are joined.
    """
    if not env.frame_arrays:
        parts = list(arrays.values())
        x = parts[0] if len(parts) == 1 else _joined(layers, [_flat(layers, x) for x in parts])
        return _flat(layers, kind(layers, x) if callable(kind) else x)

    parts = []
    for name, x in arrays.items():
        key = name.removeprefix("/")
        layers.prefix = key and f"{key}_"
        if spec := env.frame_arrays.get(name):
            top = env.brightest if isinstance(env.brightest, int) else env.brightest.get(key, 255)
            x = frame_input(top, f"{layers.prefix}picture")(x)
            if kind != "mlp":
                chosen = auto_convolutions(spec) if kind == "auto" else kind
                x = (CONVOLUTIONS[chosen] if isinstance(chosen, str) else chosen)(layers, x)
        else:
            x = layers.dense("encoder", _flat(layers, x), _VECTOR_UNITS, may_be_noisy=False)
            x = layers.activation(x)
        parts.append(_flat(layers, x))
    layers.prefix = ""
    return _joined(layers, parts)


def network_of(
    settings: NetworkSettings, env: EnvSpec, device: Device, seed: int, **options: Any
) -> Network:
    """Builds the network that an agent's settings describe. `options` add to them or win."""
    described: dict[str, Any] = {
        "kind": settings.network,
        "hidden_units": settings.hidden_units,
        "layer_norm": settings.layer_norm,
        "convolution_norm": settings.convolution_norm,
        "motion_gain": settings.motion_gain,
        "frame_mean": settings.frame_mean,
        "precision": device.precision,
    }
    if isinstance(settings, MemorySettings) and settings.recurrent:
        described["memory_units"] = settings.memory_units
    with tf.device(device.name):
        return Network(env, device, seed=seed, **(described | options))
