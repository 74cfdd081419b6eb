"""The tiles of the register-tiled kernels, by the type that they multiply."""

from .kernels.costs import Pace
from .kernels.fma import Tile

FLOAT32 = (
    Tile(16, 16, 16, 1, 1, False, Pace(0.35, 0.82, 53, 1e-6)),
    Tile(16, 16, 64, 4, 3, True, Pace(0.29, 0.74, 8, 0.31e-6)),
    Tile(8, 128, 32, 4, 4, False, Pace(0.46, 0.8, 3.7, 0.59e-6)),
    Tile(16, 128, 32, 4, 4, False, Pace(0.6, 0.83, 3.2, 0.39e-6)),
    Tile(32, 32, 16, 1, 3, False, Pace(0.66, 0.71, 10, 0.61e-6)),
    Tile(32, 32, 32, 1, 3, False, Pace(0.89, 0.99, 7, 1.3e-6)),
    Tile(32, 32, 32, 4, 4, True, Pace(0.5, 1, 8.4, 0.37e-6)),
    Tile(32, 64, 64, 4, 3, True, Pace(0.61, 0.91, 2.3, 0.89e-6)),
    Tile(64, 64, 32, 4, 3, True, Pace(0.79, 0.81, 2.4, 1e-6)),
    Tile(128, 256, 16, 8, 3, False, Pace(0.68, 0.5, 0.87, 2.9e-6)),
)
FLOAT64 = (
    Tile(16, 16, 32, 2, 3, False, Pace(1.2, 0.76, 10, 0.3e-6)),
    Tile(128, 16, 16, 4, 1, False, Pace(1, 0.73, 7.6, 0.73e-6)),
    Tile(64, 8, 32, 4, 4, False, Pace(2.3, 1, 2.1, 0.3e-6)),
    Tile(64, 16, 32, 4, 4, False, Pace(2.1, 0.99, 2.3, 0.37e-6)),
    Tile(16, 64, 32, 4, 4, False, Pace(2.3, 0.85, 2.4, 0.36e-6)),
    Tile(32, 32, 32, 4, 4, False, Pace(2.3, 0.83, 3.4, 0.36e-6)),
    Tile(128, 64, 16, 4, 3, False, Pace(2.2, 0.79, 1.9, 0.67e-6)),
    Tile(64, 64, 16, 4, 3, False, Pace(2.3, 0.92, 2.7, 0.46e-6)),
)
HALF = (
    Tile(256, 16, 16, 4, 1, False, Pace(1.3, 0.89, 13, 0.89e-6)),
    Tile(64, 128, 16, 4, 1, False, Pace(11, 1, 6, 1.2e-6)),
    Tile(64, 128, 32, 4, 3, False, Pace(11, 0.79, 3.4, 0.28e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(6.8, 0.55, 1.6, 0.91e-6)),
    Tile(16, 8, 128, 1, 4, False, Pace(0.64, 0.9, 14, 0.23e-6)),
    Tile(16, 8, 256, 1, 4, False, Pace(1.7, 0.93, 3.9, 0.46e-6)),
    Tile(16, 64, 64, 4, 4, False, Pace(4.4, 0.81, 5.3, 0.26e-6)),
    Tile(32, 32, 32, 1, 2, False, Pace(5, 0.76, 14, 0.38e-6)),
    Tile(32, 32, 128, 4, 4, False, Pace(3, 0.98, 2.3, 0.38e-6)),
    Tile(64, 16, 128, 4, 4, False, Pace(2.9, 0.96, 2.7, 0.44e-6)),
    Tile(128, 32, 64, 4, 4, False, Pace(7.1, 0.92, 1.6, 0.29e-6)),
    Tile(64, 32, 64, 4, 4, False, Pace(5.5, 0.92, 3.7, 0.31e-6)),
    Tile(64, 64, 64, 4, 3, False, Pace(7.9, 0.81, 3.2, 0.35e-6)),
    Tile(128, 64, 64, 4, 4, False, Pace(9.3, 0.88, 1.2, 0.21e-6)),
    Tile(128, 128, 64, 8, 3, False, Pace(12, 0.91, 1.1, 0.35e-6)),
)
BYTE = (
    Tile(64, 64, 32, 4, 1, False, Pace(12, 0.68, 15, 0.65e-6)),
    Tile(32, 128, 32, 4, 1, False, Pace(7.1, 0.71, 13, 0.86e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(13, 0.8, 1.2, 1e-6)),
    Tile(64, 16, 128, 4, 3, False, Pace(8.8, 0.54, 5.5, 0.39e-6)),
    Tile(32, 32, 128, 4, 3, False, Pace(7.3, 0.48, 5.4, 0.6e-6)),
    Tile(128, 64, 128, 4, 3, False, Pace(9.3, 1, 2.1, 0.39e-6)),
)
COMPLEX = (
    Tile(16, 8, 32, 1, 3, False, Pace(1.6, 0.87, 5.1, 0.69e-6)),
    Tile(64, 8, 16, 4, 3, False, Pace(2, 0.98, 3, 0.36e-6)),
    Tile(64, 16, 16, 4, 3, False, Pace(2.3, 1, 1.8, 0.51e-6)),
    Tile(64, 32, 16, 4, 3, False, Pace(2.3, 1, 1.5, 0.99e-6)),
)
