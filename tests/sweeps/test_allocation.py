import contextlib

import pytest

from rlfw.sweeps.launching import Machine, allocate
from rlfw.sweeps.task import Task

GB = 10**9


@pytest.mark.parametrize(
    ("gpus", "jobs", "n_jobs", "threads", "buffer_gb", "expected"),
    [
        (0, 100, -1, None, 0, (16, 1)),
        (0, 3, -1, None, 0, (3, 5)),
        (0, 1, -1, None, 0, (1, None)),
        (0, 100, -5, None, 0, (12, 1)),
        (0, 100, 4, None, 0, (4, 4)),
        (0, 100, 32, None, 0, (32, 1)),
        (0, 100, -1, 4, 0, (4, 4)),
        (2, 100, -1, None, 0, (2, 8)),
        (2, 100, 8, None, 0, (8, 2)),
        (0, 100, -1, None, 7, (7, 2)),  # 64 / (7 + 1.5)
        (0, 100, 9, None, 7, (9, 1)),
        (0, 100, 10, None, 7, (7, 2)),
        (0, 100, -1, None, 63, (1, None)),
    ],
)
def test_16_cores_and_64_gb_are_shared_out(gpus, jobs, n_jobs, threads, buffer_gb, expected):
    machine = Machine(16, [str(n) for n in range(gpus)], 64 * GB)
    allocation = allocate(machine, jobs, n_jobs, threads=threads, buffer_bytes=buffer_gb * GB)
    assert (allocation.jobs, allocation.threads) == expected


def test_a_job_takes_the_gpu_that_the_last_one_to_end_has_left(tmp_path):
    task = Task(tmp_path, tmp_path, gpus=("4", "6"))
    stacks = [contextlib.ExitStack() for _ in range(5)]

    def take(job, device="auto"):
        return stacks[job].enter_context(task._gpu(device)).get("CUDA_VISIBLE_DEVICES")

    assert [take(0), take(1), take(2, "cpu"), take(3)] == ["4", "6", None, "4"]
    stacks[1].close()
    assert take(4) == "6"
    for stack in stacks:
        stack.close()
