"""A stand-in for a GPU. PRETEND_CUDA says what the machine has: absent, working or broken."""

import os


def is_available() -> bool:
    return os.environ.get("PRETEND_CUDA") == "working"


def require(device: str) -> None:
    if device == "cuda" and not is_available():
        raise RuntimeError("no usable CUDA device")
