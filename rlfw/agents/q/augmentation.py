"""Augments the frames of a batch before it is learned. Acting sees them as they are."""

import dataclasses
from collections.abc import Callable

import cv2
import numpy as np

from rlfw.agents.q.settings import ReplaySettings
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array, Batch, Values, named_arrays

Augmentation = Callable[[Array, np.random.Generator], Array]
"""Takes uint8 frames, `[batch, stack, height, width, ...]`, and returns new ones like them."""


def drq(settings: ReplaySettings, frames: Array, rng: np.random.Generator) -> Array:
    """Shifts each stack at random and scales its intensity (Kostrikov, Yarats and Fergus 2021)."""
    pad, (height, width) = settings.shift_pixels, frames.shape[2:4]
    padding = [(0, 0), (0, 0), (pad, pad), (pad, pad), (0, 0)][: frames.ndim]
    padded, shifted = np.pad(frames, padding, "edge"), np.empty_like(frames)
    corners = rng.integers(2 * pad + 1, size=(len(frames), 2))
    factors = 1 + settings.intensity_noise * rng.standard_normal(len(frames)).clip(-2, 2)
    for row, ((top, left), factor) in enumerate(zip(corners, factors, strict=True)):
        crop = padded[row, :, top : top + height, left : left + width].reshape(height, -1)
        # It rounds, and stops at 255.
        shifted[row] = cv2.convertScaleAbs(crop, alpha=factor).reshape(frames.shape[1:])
    return shifted


def augmented(batch: Batch, env: EnvSpec, augment: Augmentation, rng: np.random.Generator) -> Batch:
    def changed(values: Values) -> Values:
        arrays = {
            name[1:]: augment(array, rng) if name in env.frame_arrays else array
            for name, array in named_arrays("", values).items()
        }
        return arrays.get("", arrays)

    return dataclasses.replace(
        batch,
        observation=changed(batch.observation),
        next_observation=changed(batch.next_observation),
    )
