"""Where the kernels run, and which vendor's overrides apply."""

import os

import torch

os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")

INTERPRETED = os.environ["TRITON_INTERPRET"] == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
# Iluvatar's torch calls its device `cuda` too; its version tells them apart.
VENDOR = os.environ.get("KERNELFARM_VENDOR") or ("iluvatar" if "corex" in torch.__version__ else "generic")
