"""A training step of GPT-2, with random weights, under `accelerate()` and without."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from .arrays import Arrays
from .cases import Case
from .operations import Operation
from .timing import Contender

_TOLERANCE = 2**-14  # of a gradient's largest element. One TF32 rounding is eight times this.


class TrainingStep(Operation):
    """The loss and all gradients, for sizes that are sequences and tokens in each."""

    LAYERS, WIDTH, HEADS, VOCABULARY = 12, 768, 12, 50257

    def __init__(self, case: Case, arrays: Arrays, backend: str | None) -> None:
        super().__init__(case, arrays, backend)
        if arrays.name != "torch":
            raise RuntimeError(f"{case} needs PyTorch and an NVIDIA GPU")
        from ..torch import switch

        self.switch = switch
        torch = self.torch = arrays.xp
        torch.backends.cuda.matmul.allow_tf32 = False
        self.model = self._model(case.sizes[1]).to(dtype=arrays.dtype(case.dtype), **arrays.where)
        sequences, length = case.sizes
        self.tokens = torch.randint(self.VOCABULARY, (sequences, length + 1), **arrays.where)
        weights = (12 * self.LAYERS * self.WIDTH + self.VOCABULARY) * self.WIDTH
        self.flops = 6 * weights * sequences * length  # without attention's, which stay PyTorch's
        self.bytes = 3 * sum(x.nbytes for x in self.model.parameters())
        self.ours = partial(self._accelerated_step)
        exact = copy.deepcopy(self.model).double()
        self.exact = self._results(self._step(exact), exact)

    def plan(self) -> None:
        return None

    def our_result(self) -> Any:
        with self.switch.accelerate():
            return self._step(self.model)

    def wait(self, result: Any) -> None:
        super().wait(result)
        self.switch.disable()

    def _accelerated_step(self) -> Any:
        """A turn's steps are one loop, and the time of switching on and off counts once."""
        self.switch.enable()
        return self._step(self.model)

    def rivals(self, peers: Sequence[str]) -> Iterator[Contender]:
        if "torch" in peers:
            yield Contender("PyTorch", partial(self._step, self.model), self.arrays.wait)

    def check(self, call: Callable[[], Any]) -> tuple[float, bool]:
        """Against the same step in float64. The error is that of the worst gradient."""
        pairs = list(zip(self._results(call(), self.model), self.exact, strict=True))
        error = max(float((x - exact).norm() / exact.norm()) for x, exact in pairs)
        return error, all(
            (x - exact).abs().max() <= _TOLERANCE * exact.abs().max() for x, exact in pairs
        )

    @staticmethod
    def _results(loss: Any, model: Any) -> list[Any]:
        return [loss, *(x.grad for x in model.parameters())]

    def _model(self, length: int) -> Any:
        nn, width = self.torch.nn, self.WIDTH
        blocks = (
            nn.ModuleList(
                [
                    nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                    nn.Linear(width, width),
                    nn.Sequential(
                        nn.LayerNorm(width),
                        nn.Linear(width, 4 * width),
                        nn.GELU("tanh"),
                        nn.Linear(4 * width, width),
                    ),
                ]
            )
            for _ in range(self.LAYERS)
        )
        words, places = nn.Embedding(self.VOCABULARY, width), nn.Embedding(length, width)
        model = nn.ModuleList([words, places, nn.ModuleList(blocks), nn.LayerNorm(width)])
        for weight in model.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)
        return model

    def _step(self, model: Any) -> Any:
        functional = self.torch.nn.functional
        words, places, blocks, last_norm = model
        model.zero_grad()
        x = words(self.tokens[:, :-1]) + places.weight
        for into_heads, from_heads, feed_forward in blocks:
            heads = into_heads(x).unflatten(-1, (3, self.HEADS, -1)).unbind(2)
            mixed = functional.scaled_dot_product_attention(
                *(part.transpose(1, 2) for part in heads), is_causal=True
            )
            x = x + from_heads(mixed.transpose(1, 2).flatten(2))
            x = x + feed_forward(x)
        logits = functional.linear(last_norm(x), words.weight)
        loss = functional.cross_entropy(logits.flatten(0, 1), self.tokens[:, 1:].flatten())
        loss.backward()
        return loss.detach()


OPERATIONS: dict[str, type[Operation]] = {"gpt2 step": TrainingStep}
