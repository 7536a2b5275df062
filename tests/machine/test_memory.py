import pytest

from rlfw.machine.memory import free_bytes

V2 = {
    "proc/self/cgroup": "0::/pod/job",
    "sys/fs/cgroup/pod/job/memory.max": "max",
    "sys/fs/cgroup/pod/job/memory.current": "100",
    "sys/fs/cgroup/pod/memory.max": "5000",
    "sys/fs/cgroup/pod/memory.current": "3000",
    "sys/fs/cgroup/pod/memory.stat": "anon 2500\ninactive_file 400\nactive_file 100",
}
# Inside a container the group's own files are at the top, whatever its name says.
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000",
    "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 500",
}


@pytest.mark.parametrize("files", [V1, V2])
def test_a_containers_limit_bounds_the_free_memory(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert free_bytes(tmp_path) == 5000 - 3000 + 500


def test_without_control_groups_it_is_the_machines(tmp_path):
    assert free_bytes(tmp_path) > 10**8
