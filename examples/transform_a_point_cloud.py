"""Turns and shifts a million points, and stores them as one array for each coordinate."""

import numpy as np

import tilemul as tm

points = np.random.default_rng(0).standard_normal((1_000_000, 3), dtype=np.float32)
cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)
shift = np.array([10, 0, -2], np.float32)

# A PyTorch or CuPy array on a GPU takes the same calls, and stays there.
moved = np.tile(shift, (len(points), 1))
tm.gemm(points, rotation.T, moved)  # moved <- points @ rotation.T + moved
x, y, z = tm.transpose(moved)

back = tm.matmul(moved - shift, rotation)
error = abs(back - points).max()
assert error < 1e-5
print(f"centre: ({x.mean():.2f}, {y.mean():.2f}, {z.mean():.2f})")
print(f"largest error after moving back: {error:.1e}")
