"""Finds out whether the installed torch can run on a GPU. `torch.cuda.is_available` does not."""

import re

import torch


def missing_kernels(device: torch.device) -> str | None:
    """Returns why this build cannot use the GPU, or None if it can. It makes no CUDA context."""
    built = torch.cuda.get_arch_list()
    targets = [found for name in built if (found := re.match(r"(sm|compute)_(\d+)(\d)", name))]
    if not targets:
        return None  # a ROCm build names its targets in another way
    major, minor = torch.cuda.get_device_capability(device)
    for target in targets:
        # Machine code (sm) runs on later minor versions, and PTX (compute) on all later ones.
        is_later = (major, minor) >= (int(target[2]), int(target[3]))
        if is_later and (target[1] == "compute" or major == int(target[2])):
            return None
    return (
        f"torch {torch.__version__} has no kernels for {device} "
        f"({torch.cuda.get_device_name(device)}, sm_{major}{minor}), only for {', '.join(built)}; "
        "install a build that has, from https://pytorch.org/get-started/locally/"
    )
