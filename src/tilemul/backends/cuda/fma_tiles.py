"""The tiles of the register-tiled kernels, by the type that they multiply."""

from .kernels.costs import Pace
from .kernels.fma import Tile

FLOAT32 = (
    Tile(16, 16, 16, 1, 1, False, Pace(0.43, 0.75, 32, 1e-6)),
    Tile(16, 16, 64, 4, 3, True, Pace(0.29, 0.6, 8, 0.4e-6)),
    Tile(8, 128, 32, 4, 4, False, Pace(0.39, 0.9, 4, 0.3e-6)),
    Tile(16, 128, 32, 4, 4, False, Pace(0.6, 0.85, 4, 0.3e-6)),
    Tile(32, 32, 16, 1, 3, False, Pace(0.6, 0.8, 12, 0.6e-6)),
    Tile(32, 32, 32, 1, 3, False, Pace(0.68, 0.82, 8, 1.2e-6)),
    Tile(32, 32, 32, 4, 4, True, Pace(0.53, 0.65, 8, 0.3e-6)),
    Tile(32, 64, 64, 4, 3, True, Pace(0.65, 0.6, 3, 0.7e-6)),
    Tile(64, 64, 32, 4, 3, True, Pace(0.72, 0.72, 3, 0.9e-6)),
    Tile(64, 128, 16, 4, 3, False, Pace(0.75, 0.8, 3, 0.9e-6)),
    Tile(128, 256, 16, 8, 3, False, Pace(0.76, 0.5, 1, 3e-6)),
)
FLOAT64 = (
    Tile(16, 16, 32, 2, 3, False, Pace(0.8, 0.75, 12, 0.4e-6)),
    Tile(128, 16, 16, 4, 1, False, Pace(1.2, 0.85, 6, 1e-6)),
    Tile(64, 8, 32, 4, 4, False, Pace(1.15, 0.88, 2, 0.2e-6)),
    Tile(64, 16, 32, 4, 4, False, Pace(1.4, 0.88, 2, 0.3e-6)),
    Tile(16, 64, 32, 4, 4, False, Pace(1.4, 0.88, 2, 0.3e-6)),
    Tile(32, 32, 32, 4, 4, False, Pace(1.4, 0.85, 4, 0.3e-6)),
    Tile(32, 64, 16, 4, 2, False, Pace(1.6, 0.85, 5, 0.6e-6)),
    Tile(64, 64, 16, 4, 3, False, Pace(2, 0.7, 3, 0.4e-6)),
)
HALF = (
    Tile(256, 16, 16, 4, 1, False, Pace(2, 0.8, 8, 1e-6)),
    Tile(64, 64, 16, 4, 4, False, Pace(4.7, 0.68, 6, 0.3e-6)),
    Tile(64, 128, 16, 4, 1, False, Pace(6, 0.85, 4, 1e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(7, 0.85, 2, 1e-6)),
    Tile(16, 8, 128, 1, 4, False, Pace(2, 0.8, 8, 0.3e-6)),
    Tile(16, 8, 256, 1, 4, False, Pace(2, 0.81, 4, 0.3e-6)),
    Tile(16, 64, 32, 4, 1, False, Pace(3, 0.68, 8, 1e-6)),
    Tile(16, 64, 64, 4, 4, False, Pace(3, 0.78, 4, 0.3e-6)),
    Tile(32, 32, 32, 1, 2, False, Pace(4.3, 0.85, 16, 0.8e-6)),
    Tile(32, 32, 128, 4, 4, False, Pace(4.4, 0.84, 2, 0.3e-6)),
    Tile(64, 16, 128, 4, 4, False, Pace(4.4, 0.9, 2, 0.3e-6)),
    Tile(128, 32, 64, 4, 4, False, Pace(7, 0.88, 2, 0.3e-6)),
    Tile(64, 64, 64, 4, 3, False, Pace(7, 0.8, 4, 0.4e-6)),
    Tile(128, 64, 64, 4, 4, False, Pace(9, 0.85, 2, 0.3e-6)),
    Tile(128, 128, 64, 8, 3, False, Pace(10, 0.8, 2, 0.5e-6)),
)
BYTE = (
    Tile(64, 64, 32, 4, 1, False, Pace(7.5, 0.58, 8, 1.2e-6)),
    Tile(32, 128, 32, 4, 1, False, Pace(7.4, 0.64, 8, 1e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(10, 0.8, 2, 1e-6)),
    Tile(16, 128, 64, 4, 3, False, Pace(6, 0.7, 4, 0.4e-6)),
    Tile(64, 16, 128, 4, 3, False, Pace(6, 0.7, 4, 0.4e-6)),
    Tile(32, 32, 128, 4, 3, False, Pace(7, 0.68, 4, 0.7e-6)),
    Tile(128, 64, 128, 4, 3, False, Pace(14, 0.8, 2, 0.4e-6)),
)
COMPLEX64 = (
    Tile(16, 16, 16, 1, 2, False, Pace(0.6, 0.8, 12, 0.8e-6)),
    Tile(8, 64, 16, 2, 3, False, Pace(0.5, 0.85, 6, 0.4e-6)),
    Tile(32, 32, 16, 2, 3, False, Pace(0.7, 0.8, 6, 0.6e-6)),
    Tile(64, 64, 16, 4, 3, False, Pace(0.8, 0.75, 2, 1e-6)),
)
COMPLEX128 = (
    Tile(16, 8, 32, 1, 3, False, Pace(1, 0.8, 5, 0.5e-6)),
    Tile(16, 16, 16, 2, 3, False, Pace(1.2, 0.8, 8, 0.4e-6)),
    Tile(64, 8, 16, 4, 3, False, Pace(1.3, 0.88, 4, 0.4e-6)),
    Tile(64, 16, 16, 4, 3, False, Pace(1.5, 0.88, 3, 0.4e-6)),
    Tile(32, 32, 16, 4, 3, False, Pace(1.7, 0.85, 4, 0.4e-6)),
    Tile(64, 32, 16, 4, 3, False, Pace(1.9, 0.8, 2, 0.6e-6)),
)
