"""Choose the device and the precision from what the machine really has."""

import torch

from stforecast.config.settings import TrainSettings
from stforecast.errors import InputError


def choose_device(settings: TrainSettings) -> str:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch sees no GPU. Install a CUDA build of torch, or use auto.")
    return "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"


def device_of(kind: str, local_rank: int = 0) -> torch.device:
    """The device of a process. A GPU has its index, which Lightning needs. srun may show each task only its own."""
    return torch.device(kind, local_rank % torch.cuda.device_count()) if kind == "cuda" else torch.device(kind)


def require_gpus(count: int) -> None:
    if count > (seen := torch.cuda.device_count()):
        raise InputError(f"--devices is {count}, but torch sees {seen} GPUs. Use fewer, or add --set train.device=cpu.")


def uses_bf16(settings: TrainSettings, device: str) -> bool:
    """Emulated bf16 is far slower than float32, so `auto` needs it in the hardware."""
    if settings.precision != "auto":
        return settings.precision == "bf16"
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
