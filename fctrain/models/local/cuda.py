"""Explaining why torch finds no GPU, which on a machine that has one is nearly always its build or the driver."""

import torch

# The oldest NVIDIA driver for Linux on which each major version of CUDA runs.
MIN_DRIVER = {"12": 525, "13": 580}


def why_no_gpu() -> str:
    """Returns one or two sentences that say what the installed torch needs in order to use a GPU."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. On a machine with a GPU, install a CUDA build."
    driver = MIN_DRIVER.get(torch.version.cuda.partition(".")[0])
    needed = f"NVIDIA driver {driver} or later" if driver else "an NVIDIA driver that supports it"
    return (
        f"torch {torch.__version__} is built for CUDA {torch.version.cuda}, which needs {needed}. If `nvidia-smi` "
        "shows an older driver, update it, or install a build of torch for the CUDA version that it shows."
    )
