"""torch's real CUDA build on kernels that do nothing. It shows calls, memory and waits, but no value and no time."""

import re
import shutil
import subprocess
from pathlib import Path

import torch

HERE = Path(__file__).parent
SITE = Path(torch.__file__).parents[1]
RUNTIME_HEADERS, DRIVER_HEADERS = SITE / "nvidia/cu13/include", SITE / "triton/backends/nvidia/include"
TORCH_LIBRARIES = ("torch_cuda", "c10_cuda", "torch_python", "caffe2_nvrtc")
NVIDIA_CALL = re.compile(r"(__cuda|cuda[A-Z]|cu(?!File)[A-Z]|cublas|cudnn|nccl).*")
# These need no card, so the real libraries answer them.
STAYS_REAL = re.compile(
    r"cudnn(Create|Destroy|Set|Get)\w*(Descriptor|GroupCount|MathType)\w*|.*Version|.*Error(String|Name)|cudnnGetProperty"
)
CARDS = {
    "T4": {"DRY_GPU_CAPABILITY": "75", "DRY_GPU_MEGABYTES": "14900"},
    "H100": {"DRY_GPU_CAPABILITY": "90", "DRY_GPU_MEGABYTES": "81000"},
}


def why_unavailable():
    if not shutil.which("g++"):
        return "the dry GPU needs g++"
    if not (torch.version.cuda or "").startswith("13.") or not RUNTIME_HEADERS.is_dir():
        return "the dry GPU needs PyPI's build of torch for CUDA 13"
    return None


def _symbols(*arguments):
    lines = subprocess.check_output(["nm", *arguments], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines if line.strip()}


def build(folder):
    """Compile the stand-in library into `folder`, and return the environment that makes a process use it."""
    sources = sorted(HERE.glob("*.cpp"))
    subprocess.run(
        ["g++", "-std=c++17", "-fPIC", "-c", f"-I{RUNTIME_HEADERS}", f"-I{DRIVER_HEADERS}", *sources],
        cwd=folder,
        check=True,
    )
    objects = [folder / f"{source.stem}.o" for source in sources]

    called = _symbols("-D", "--undefined-only", *(SITE / f"torch/lib/lib{name}.so" for name in TORCH_LIBRARIES))
    for name in re.findall(r"\b(cu[A-Z]\w+) ?\(", (DRIVER_HEADERS / "cuda.h").read_text()):
        called |= {name, f"{name}_v2"}
    others = called - _symbols("--defined-only", *objects)
    succeeding = [name for name in sorted(others) if NVIDIA_CALL.fullmatch(name) and not STAYS_REAL.fullmatch(name)]
    (folder / "others.cpp").write_text("".join(f'extern "C" int {name}() {{ return 0; }}\n' for name in succeeding))

    library = folder / "libcuda.so.1"
    link = ["g++", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run([*link, *objects, folder / "others.cpp", "-ldl"], check=True)
    (folder / "libcuda.so").symlink_to(library.name)
    return {"LD_PRELOAD": str(library), "LD_LIBRARY_PATH": str(folder), "TRITON_LIBCUDA_PATH": str(folder)}
