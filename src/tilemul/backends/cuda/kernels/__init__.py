"""One idea a file: what it accepts, who owns what, the kernel, its launch."""
