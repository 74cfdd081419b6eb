"""The benchmark: tilemul beside every installed peer, on checked results."""
