"""The tiles of the register-tiled kernels, by the type that they multiply."""

from .kernels.costs import Pace
from .kernels.fma import Tile

FLOAT32 = (
    Tile(16, 16, 16, 1, 1, False, Pace(0.35, 0.86, 59, 1.1e-6)),
    Tile(16, 16, 64, 4, 3, True, Pace(0.29, 0.78, 8, 0.3e-6)),
    Tile(8, 128, 32, 4, 4, False, Pace(0.49, 0.82, 3.7, 0.6e-6)),
    Tile(16, 128, 32, 4, 4, False, Pace(0.62, 0.84, 3, 0.41e-6)),
    Tile(32, 32, 16, 1, 3, False, Pace(0.67, 0.73, 10, 0.61e-6)),
    Tile(32, 32, 32, 1, 3, False, Pace(0.93, 0.98, 7, 1.4e-6)),
    Tile(32, 32, 32, 4, 4, True, Pace(0.5, 1, 8.6, 0.38e-6)),
    Tile(32, 64, 64, 4, 3, True, Pace(0.62, 0.99, 2.2, 0.94e-6)),
    Tile(64, 64, 32, 4, 3, True, Pace(0.8, 0.84, 2.4, 1e-6)),
    Tile(128, 256, 16, 8, 3, False, Pace(0.67, 0.5, 0.87, 2.8e-6)),
)
FLOAT64 = (
    Tile(16, 16, 32, 2, 3, False, Pace(1.2, 0.8, 10, 0.3e-6)),
    Tile(128, 16, 16, 4, 1, False, Pace(1.1, 0.75, 8.2, 0.74e-6)),
    Tile(64, 8, 32, 4, 4, False, Pace(2.3, 1, 2.2, 0.28e-6)),
    Tile(64, 16, 32, 4, 4, False, Pace(2.3, 1, 2.3, 0.35e-6)),
    Tile(16, 64, 32, 4, 4, False, Pace(2.3, 0.91, 2.5, 0.35e-6)),
    Tile(32, 32, 32, 4, 4, False, Pace(2.3, 0.89, 3.3, 0.37e-6)),
    Tile(128, 64, 16, 4, 3, False, Pace(2.2, 0.87, 1.9, 0.7e-6)),
    Tile(64, 64, 16, 4, 3, False, Pace(2.3, 1, 2.7, 0.46e-6)),
)
HALF = (
    Tile(256, 16, 16, 4, 1, False, Pace(1.3, 0.91, 12, 0.92e-6)),
    Tile(64, 128, 16, 4, 1, False, Pace(13, 1, 6.2, 1.2e-6)),
    Tile(64, 128, 32, 4, 3, False, Pace(12, 0.82, 3.4, 0.23e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(6.9, 0.5, 1.5, 0.87e-6)),
    Tile(16, 8, 128, 1, 4, False, Pace(0.55, 1, 16, 0.2e-6)),
    Tile(16, 8, 256, 1, 4, False, Pace(1.6, 1, 3.8, 0.46e-6)),
    Tile(16, 64, 64, 4, 4, False, Pace(4.8, 0.83, 5.2, 0.25e-6)),
    Tile(32, 32, 32, 1, 2, False, Pace(5, 0.78, 14, 0.34e-6)),
    Tile(32, 32, 128, 4, 4, False, Pace(3, 1, 2.4, 0.35e-6)),
    Tile(64, 16, 128, 4, 4, False, Pace(2.8, 1, 2.8, 0.43e-6)),
    Tile(128, 32, 64, 4, 4, False, Pace(7.6, 0.95, 1.6, 0.27e-6)),
    Tile(64, 32, 64, 4, 4, False, Pace(5.2, 0.96, 3.8, 0.28e-6)),
    Tile(64, 64, 64, 4, 3, False, Pace(7.5, 0.87, 3.3, 0.34e-6)),
    Tile(128, 64, 64, 4, 4, False, Pace(8.8, 1, 1.2, 0.22e-6)),
    Tile(128, 128, 64, 8, 3, False, Pace(11, 1, 1.1, 0.35e-6)),
)
BYTE = (
    Tile(64, 64, 32, 4, 1, False, Pace(12, 0.69, 15, 0.62e-6)),
    Tile(32, 128, 32, 4, 1, False, Pace(7, 0.74, 14, 0.89e-6)),
    Tile(128, 128, 32, 8, 1, False, Pace(14, 0.8, 1.2, 1.1e-6)),
    Tile(64, 16, 128, 4, 3, False, Pace(9.2, 0.52, 5.4, 0.39e-6)),
    Tile(32, 32, 128, 4, 3, False, Pace(7.4, 0.45, 5.6, 0.58e-6)),
    Tile(128, 64, 128, 4, 3, False, Pace(9.3, 1, 2.1, 0.39e-6)),
)
COMPLEX = (
    Tile(16, 8, 32, 1, 3, False, Pace(1.5, 0.91, 5, 0.69e-6)),
    Tile(64, 8, 16, 4, 3, False, Pace(1.9, 0.99, 3, 0.36e-6)),
    Tile(64, 16, 16, 4, 3, False, Pace(2.3, 0.98, 1.8, 0.51e-6)),
    Tile(64, 32, 16, 4, 3, False, Pace(2.3, 1, 1.4, 0.98e-6)),
)
