"""Counts paths in a graph exactly, far past what a float64 holds.

Entry (i, j) of the adjacency matrix's nth power is the number of paths of n edges from i to j,
which may visit a node more than once.
"""

import numpy as np

import tilemul as tm

NODES, PRIME = 300, 2**61 - 1
edges = np.random.default_rng(0).random((NODES, NODES)) < 0.1

two_edges = tm.matmul(edges, edges, dtype="int64")  # without dtype: whether there is a path
print(f"paths of 2 edges from node 0 to node 1: {two_edges[0, 1]}")

paths = two_edges
for _ in range(5):
    paths = tm.matmul(paths, paths, mod=PRIME)
print(f"paths of 64 edges, modulo 2^61 - 1: {paths[0, 1]}")

# The same count with Python's unbounded integers, one edge at a time.
counts = np.zeros(NODES, object)
counts[0] = 1
for _ in range(64):
    counts = np.array([counts[sources].sum() for sources in edges.T], object)
assert paths[0].tolist() == [count % PRIME for count in counts]
print(f"the full count has {len(str(counts[1]))} digits, and agrees")
