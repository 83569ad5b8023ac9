"""The device and the precision."""

import ctypes
import os
import platform
import warnings
from importlib.metadata import version

import torch

import wrn_train
from wrn_train.errors import UserError, first_line
from wrn_train.runs.record import Session, code_digest


def has_gpu() -> bool:
    """Refuses a machine whose GPUs cannot be used: a run meant for one would take weeks on its CPU."""
    if torch.cuda.device_count() == 0:  # asks the driver's NVML, which answers even where CUDA cannot start
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        raise UserError(
            f"There is a GPU here, but CUDA cannot start: {first_line(error).partition('. ')[0].rstrip('.')}.\n"
            f"PyTorch {torch.__version__} needs a driver for CUDA {torch.version.cuda}; nvidia-smi shows this one's. "
            "Install a PyTorch built for that CUDA from pytorch.org, or update the driver.\n"
            "To use the CPU all the same, give device=cpu."
        ) from None
    return True


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    """`local_rank` is given when several processes share the run."""
    if name == "cpu":
        return torch.device("cpu")
    if not has_gpu():
        if name == "auto":
            return torch.device("cpu")
        raise UserError(f"device={name}: PyTorch {torch.__version__} finds no CUDA device here.")
    if local_rank is not None and ":" in name:
        raise UserError(f"device={name} names one GPU for several ranks. Choose them with CUDA_VISIBLE_DEVICES.")
    index = int(name.partition(":")[2] or local_rank or 0)
    if index >= torch.cuda.device_count():
        raise UserError(f"GPU {index} is needed, but {torch.cuda.device_count()} are visible. See device and devices.")
    major, minor = torch.cuda.get_device_capability(index)
    built_for = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
    if built_for and 10 * major + minor < min(built_for):
        raise UserError(
            f"This build of PyTorch starts at sm_{min(built_for)}, and the {torch.cuda.get_device_name(index)} is "
            f"sm_{major}{minor}. Install a build for an older CUDA from pytorch.org."
        )
    torch.cuda.set_device(index)
    # fp32 is to mean fp32. Convs under autocast are not affected.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", index)


def choose_precision(wanted: str, device: torch.device, before: Session | None) -> str:
    if device.type == "cpu":
        return "fp32" if wanted == "auto" else wanted
    native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if wanted == "bf16" and not native_bf16:
        raise UserError(f"precision=bf16: the {describe(device)} has no native bf16. Use fp16 or auto.")
    if wanted != "auto":
        return wanted
    began_in_fp16 = before is not None and before.precision == "fp16"
    return "bf16" if native_bf16 and not began_in_fp16 else "fp16"


def configure(deterministic: bool) -> None:
    if deterministic or torch.are_deterministic_algorithms_enabled():  # the call imports the whole compiler
        torch.use_deterministic_algorithms(deterministic)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Autotuning may pick other kernels after a resume.
    torch.backends.cudnn.benchmark = not deterministic


def keep_freed_memory(device: torch.device) -> None:
    """glibc hands large blocks back to the kernel, so each step would fault its activations in again."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores)"


def versions(device: torch.device) -> dict[str, str]:
    found = {"wrn_train": wrn_train.__version__, "code": code_digest(), "python": platform.python_version()}
    found |= {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")}
    if device.type == "cuda":
        found |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
    return found
