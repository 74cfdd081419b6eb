"""tilemul inside PyTorch: `accelerate()` runs an unchanged program's products on our kernels."""

from .switch import accelerate, disable, enable

__all__ = ["accelerate", "disable", "enable"]
