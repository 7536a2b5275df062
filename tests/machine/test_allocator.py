import os
import platform
import subprocess
import sys

import pytest

# It prints whether the pages of 100 MB that were freed have to be faulted in again.
SCRIPT = """
from resource import RUSAGE_SELF, getrusage
from rlfw.machine.process import keep_freed_memory

def faults():
    before = getrusage(RUSAGE_SELF).ru_minflt
    [b"x" * 2**20 for _ in range(100)]
    return getrusage(RUSAGE_SELF).ru_minflt - before

keep_freed_memory()
first, second = faults(), faults()
print(second > first / 2)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It tunes glibc alone.")
@pytest.mark.parametrize(("tuning", "again"), [({}, "False"), ({"MALLOC_ARENA_MAX": "2"}, "True")])
def test_freed_memory_is_kept_unless_the_user_has_tuned_the_allocator(tuning, again):
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=plain | tuning, text=True)
    assert printed.strip() == again
