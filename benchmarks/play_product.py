"""The machine's side of a race. A step is a large matrix product in float32, on every core."""

import sys

import numpy as np

from benchmarks.turns import Player

SIZE, _WARM_UP = 1024, 20

if __name__ == "__main__":
    matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    product = np.empty_like(matrix)
    player = Player(_WARM_UP, total := _WARM_UP + int(sys.argv[1]))
    for step in range(total + 1):
        np.matmul(matrix, matrix, out=product)
        player.advance(step)
