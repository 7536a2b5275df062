import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from rlfw.debug.doctor import gpu
from rlfw.debug.doctor.gpu import Driver, detect_build, detect_driver, detect_host

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")

TWO_GPUS = """
#include <stdlib.h>
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuInit(unsigned flags) {
    char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && *visible != '0' && *visible != '1' ? 100 : 0;
}
int cuDeviceGetCount(int *count) { *count = getenv("CUDA_VISIBLE_DEVICES") ? 1 : 2; return 0; }
"""


def write(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def compiled(path, source):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    command = ["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_only_nvidias_display_devices_count_as_cards(tmp_path):
    bus = tmp_path / "sys/bus/pci/devices"
    slots = [("0x10de", "0x030200"), ("0x10de", "0x040300"), ("0x8086", "0x030000")] * 2
    for slot, (vendor, kind) in enumerate(slots):
        write(bus / f"{slot}/vendor", f"{vendor}\n")
        write(bus / f"{slot}/class", f"{kind}\n")
    (bus / "0/driver").symlink_to("../../drivers/nouveau")
    write(tmp_path / ".dockerenv")
    host = detect_host(tmp_path)
    assert (host.cards, host.container, host.device_files) == (["nouveau", ""], True, False)


@pytest.mark.parametrize(
    ("kernel", "wsl"),
    [("6.8.0-generic", 0), ("4.4.0-19041-Microsoft", 1), ("5.15.1-microsoft-standard-WSL2", 2)],
)
def test_wsl_is_known_by_its_kernel_and_no_bus_is_not_no_card(tmp_path, kernel, wsl):
    write(tmp_path / "proc/sys/kernel/osrelease", f"{kernel}\n")
    host = detect_host(tmp_path)
    assert (host.wsl, host.cards) == (wsl, None)


@pytest.mark.slow
@pytest.mark.parametrize(("value", "visible"), [("", 0), ("5", 0), ("1", 1)])
def test_the_driver_is_asked_with_and_without_the_variable(tmp_path, monkeypatch, value, visible):
    compiled(tmp_path / "libcuda.so.1", TWO_GPUS)
    compiled(tmp_path / "libnvidia-ml.so.1", "int nvmlInit_v2(void) { return 0; }")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert detect_driver(60) == Driver(cuda=12040, gpus=2, visible_gpus=visible)


def test_a_damaged_driver_gives_the_loaders_words(tmp_path, monkeypatch):
    write(tmp_path / "libcuda.so.1", "cut")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "file too short" in detect_driver(60).load_error


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs a CUDA build")
def test_a_library_that_pip_put_out_of_tensorflows_sight_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "_LIBRARIES", {"made_up": "CUDNN"})
    write(tmp_path / "nvidia/made_up/lib/libmade_up.so.9")
    monkeypatch.syspath_prepend(tmp_path)
    build = detect_build(tf)
    assert (build.cuda[:3], build.cudnn) == ("12.", "9")
    assert list(build.unloadable) == ["libmade_up.so.9"]
    assert build.misplaced == [str(tmp_path / "nvidia/made_up/lib")]


def test_tensorflows_loader_takes_a_library_that_has_no_ops(tmp_path):
    compiled(tmp_path / "libplain.so", "int plain;")
    assert gpu._load_error(tf, str(tmp_path / "libplain.so")) is None
