"""Products of NumPy arrays, with their way to the GPU and back in the time."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from .. import api
from ..backends import cuda
from ..backends.cuda.host_plan import CAP_VARIABLE, HostPlan
from ..layout import ceil_div
from ..matrix import Matrix
from ..problem import Plan
from .arrays import Arrays, installed
from .cases import Case
from .operations import Matmul, Operation
from .timing import Contender


class FromHost(Matmul):
    """NumPy in and NumPy out, beside the round trip that a user would write."""

    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)  # a GPU makes and checks the data far sooner
        self.operands = tuple(map(arrays.to_host, self.operands))
        self.ours = partial(api.matmul, *self.operands, **self.options)

    def our_result(self) -> Any:
        return self.arrays.xp.asarray(self.ours(), **self.arrays.where)

    def rivals(self, peers: Sequence[str]) -> Iterator[Contender]:
        a, b = self.operands
        if not isinstance(self.plan(), HostPlan):
            if "numpy" in peers:
                yield Contender("NumPy", partial(np.matmul, a, b), id)
            return
        if "cupy" in peers and (cupy := installed("cupy")):
            yield Contender("CuPy", lambda: (cupy.asarray(a) @ cupy.asarray(b)).get(), id)
        if "torch" in peers and (torch := installed("torch")) and torch.cuda.is_available():
            torch.backends.cuda.matmul.allow_tf32 = False
            x, y = torch.from_numpy(a), torch.from_numpy(b)
            yield Contender("PyTorch", lambda: (x.cuda() @ y.cuda()).cpu().numpy(), id)

    def plan(self) -> Plan:
        return api.explain(*self.operands, **self.options)


class Capped(FromHost):
    """The same into `out`, with a quarter of the operands' size on the device."""

    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        self.cap = (self.a.nbytes + self.b.nbytes) // 4
        self.out = np.empty((*self.a.shape[:-1], self.b.shape[-1]), self.result_dtype)
        self.ours = partial(self._under_cap, api.matmul)

    def check(self, call: Callable[[], Any], before: Any = None) -> tuple[float, bool]:
        plan = self.plan()
        error, is_right = super().check(call)
        fits = not isinstance(plan, HostPlan) or plan.choice.device_bytes <= self.cap
        return error, is_right and fits

    def rivals(self, peers: Sequence[str]) -> Iterator[Contender]:
        """Its two limits: the product with all on the GPU, and its uploads from pinned memory."""
        plan = self.plan()
        if isinstance(plan, HostPlan):
            a, b = self.a, self.b
            if not self.arrays.on_gpu:
                a, b = (Matrix(x, backend="cuda") for x in (a, b))
            resident = partial(api.matmul, a, b, **self.options)
            yield Contender("resident", resident, lambda result: float(result[0, 0]))
            yield Contender("link", partial(_upload, plan.choice.moved_bytes - self.out.nbytes), id)

    def plan(self) -> Plan:
        return self._under_cap(api.explain)

    def _under_cap(self, function: Callable[..., Any]) -> Any:
        with patch.dict(os.environ, {CAP_VARIABLE: str(self.cap)}):
            return function(*self.operands, out=self.out, **self.options)


def _upload(size: int) -> None:
    """Sends one pinned buffer again and again, with nothing to fill."""
    device = cuda.device(0)
    link = device.link
    there = device.allocate(link.buffer_bytes)
    device.order(0, link.up.handle)
    for _ in range(ceil_div(size, link.buffer_bytes)):
        link.up.upload(there.address, link.outgoing[0])
    link.up.mark().wait()


OPERATIONS: dict[str, type[Operation]] = {"from host": FromHost, "capped": Capped}
