"""Several launches as one CUDA graph, which the host enqueues sooner than a single kernel.

It is built node by node. Capturing a stream would make other threads' waits for the device fail.
"""

import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from .errors import checked, unseen_by_captures

if TYPE_CHECKING:
    from .runtime import Device


class Graph:
    """For one stream, since its runs wait for each other. `kernels` are the nodes' parameters."""

    def __init__(self, owner: "Device", kernels: Sequence[Any], stream: int) -> None:
        self._kernels, self._stream = kernels, driver.CUstream(stream)
        self._nodes: list[Any] = []
        with unseen_by_captures():
            graph = checked(driver.cuGraphCreate(0))
            _finalize(self, owner, driver.cuGraphDestroy, graph)
            for kernel in kernels:
                before = self._nodes[-1:]
                node = driver.cuGraphAddKernelNode(graph, before, len(before), kernel)
                self._nodes.append(checked(node))
            self._runnable = checked(driver.cuGraphInstantiate(graph, 0))
            _finalize(self, owner, driver.cuGraphExecDestroy, self._runnable)
        self.enqueue = partial(driver.cuGraphLaunch, self._runnable, self._stream)

    def can_run(self) -> bool:
        """A graph cannot be launched into a capture."""
        error, status = driver.cuStreamIsCapturing(self._stream)
        return not (error or status)

    def refresh(self) -> None:
        """Takes the kernels' present arguments. Runs that are enqueued keep theirs."""
        for node, kernel in zip(self._nodes, self._kernels, strict=True):
            checked(driver.cuGraphExecKernelNodeSetParams(self._runnable, node, kernel))


def _finalize(graph: Graph, owner: "Device", destroy: Any, handle: Any) -> None:
    def free() -> None:
        if owner.process == os.getpid():
            with owner.current(), unseen_by_captures():
                destroy(handle)

    weakref.finalize(graph, free).atexit = False
