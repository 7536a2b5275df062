import dataclasses

import pytest

from rlfw.debug.doctor.gpu import Build, Driver, Host, why_no_gpu

HOST = Host(cards=["nvidia"], device_files=True)
DRIVER = Driver(cuda=12080, gpus=2)
BUILD = Build(version="2.22.0", has_cuda=True, cuda="12.5.1", cudnn="9")
NOT_FOUND = "cannot open shared object file: No such file or directory"
NO_DRIVER = {"load_error": f"libcuda.so.1: {NOT_FOUND}", "cuda": 0, "gpus": 0}
NO_DEVICE = {"status": 100, "gpus": 0}
NO_CUDNN = {"unloadable": {"libcudnn.so.9": f"libcudnn.so.9: {NOT_FOUND}"}}


def causes(log="", **changes):
    """Of a machine that is sound but for `changes`."""
    facts = [
        dataclasses.replace(sound, **{k: changes.pop(k) for k in vars(sound) if k in changes})
        for sound in (HOST, DRIVER, BUILD)
    ]
    assert not changes
    return why_no_gpu(*facts, log)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"system": "Darwin", **NO_DRIVER}, "macos", "macOS"),
        ({"system": "Windows", **NO_DRIVER}, "windows", "wsl --install"),
        ({"cards": [], **NO_DEVICE}, "no_card", "PCI bus"),
        ({"container": True, "device_files": False, **NO_DEVICE}, "container", "--gpus all"),
        (NO_DRIVER, "no_driver", "ubuntu-drivers install"),
        ({"wsl": 2, "cards": None, **NO_DRIVER}, "no_driver", "in Windows, never inside WSL"),
        ({**NO_DRIVER, "load_error": "libcuda.so.1: file too short"}, "no_driver", "too short"),
        ({"cuda": 11040}, "old_driver", "11.4, and TensorFlow needs CUDA 12, from driver 525"),
        ({"cuda": 11040, "container": True}, "old_driver", "on the container's host"),
        ({"management_error": NOT_FOUND}, "no_nvml", "no GPU without libnvidia-ml.so.1"),
        ({"management_error": NOT_FOUND, "container": True}, "no_nvml", "compute,utility"),
        ({"status": 34, "gpus": 0}, "stub_driver", "stubs"),
        ({"status": 803, "gpus": 0}, "driver_error", "sudo reboot"),
        ({"status": 999, "gpus": 0}, "driver_error", "CUDA error 999"),
        ({"failure": "no answer in 5 s", "gpus": 0}, "driver_error", "no answer in 5 s"),
        ({"cards": [""], **NO_DEVICE}, "no_module", "modprobe nvidia"),
        (NO_DEVICE, "no_device", "nvidia-smi"),
        ({"slurm_job": True, **NO_DEVICE}, "no_device", "--gpus=1"),
        ({"has_cuda": False}, "cpu_build", "'tensorflow[and-cuda]==2.22.0'"),
        ({"has_cuda": False, "machine": "aarch64"}, "cpu_build", "aarch64"),
        (NO_CUDNN, "cuda_library", "does not find libcudnn.so.9"),
        (NO_CUDNN, "cuda_library", "'tensorflow[and-cuda]==2.22.0'"),
        ({**NO_CUDNN, "misplaced": ["/a b/lib"]}, "cuda_library_path", "PATH='/a b/lib'"),
        ({"unloadable": {"libcusparse.so.12": "undefined symbol"}}, "cuda_library", "undefined"),
        ({"visible_devices": "", "visible_gpus": 0}, "hidden", "='' hides every GPU"),
        ({"visible_devices": "-1", "visible_gpus": 0}, "hidden", "unset CUDA_VISIBLE_DEVICES"),
        ({"visible_devices": "2", "visible_gpus": 0}, "hidden", "from 0 to 1"),
        ({"visible_devices": "GPU-abc", "visible_gpus": 0}, "hidden", "names no GPU"),
        ({"visible_devices": "", "visible_gpus": 0, "slurm_job": True}, "hidden", "--gpus=1"),
        ({"log": "I0 Ignoring visible gpu device (K80) with 3.7\nmore"}, "ignored", "(K80)"),
        ({}, "unknown", "TF_CPP_MAX_VLOG_LEVEL"),
    ],
)
def test_one_fault_gives_one_cause_and_what_to_do(changes, code, words):
    (cause,) = causes(**changes)
    assert (cause.code, cause.severity) == (code, "note")
    assert words in f"{cause.message} {cause.command}"


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        (
            {"cards": [], "visible_devices": "-1", **NO_DRIVER, **NO_CUDNN},
            ["no_card", "no_driver", "cuda_library", "hidden"],
        ),
        ({"cards": ["nouveau"], **NO_DRIVER}, ["card_taken", "no_driver"]),
        ({"wsl": 1, "cards": None, **NO_DRIVER}, ["wsl1", "no_driver"]),
        ({"visible_devices": "none", **NO_DRIVER}, ["no_driver", "hidden"]),
    ],
)
def test_every_cause_is_given_with_the_most_basic_first(changes, codes):
    assert [cause.code for cause in causes(**changes)] == codes


@pytest.mark.parametrize(
    "harmless",
    [
        {"cuda": 12000},  # CUDA 12.5 runs on any driver for CUDA 12.
        {"cuda": 13000},
        {"cards": []},  # A Jetson's GPU is on no PCI bus.
        {"container": True},
        {"visible_devices": "1,7", "visible_gpus": 1},
    ],
)
def test_what_does_no_harm_is_not_blamed(harmless):
    assert [cause.code for cause in causes(**harmless, **NO_CUDNN)] == ["cuda_library"]


def test_a_device_number_is_not_blamed_where_no_driver_can_judge_it():
    assert [cause.code for cause in causes(visible_devices="0", **NO_DRIVER)] == ["no_driver"]
