"""Times a training step of an unchanged PyTorch model, without tilemul and with it."""

import timeit

import torch

import tilemul as tm

on_gpu = torch.cuda.is_available()
device, width, tokens = ("cuda", 1024, 512) if on_gpu else ("cpu", 64, 16)

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, num_layers=4).to(device)
x, target = torch.randn(2, 16, tokens, width, device=device)


def step() -> float:
    model.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), target)
    loss.backward()
    return loss.item()  # which waits for the GPU


def report(name: str) -> None:
    loss = step()  # the first one compiles kernels
    milliseconds = 1e3 * min(timeit.repeat(step, number=1, repeat=5))
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    print(f"{name:8}{milliseconds:7.1f} ms a step, loss {loss:.5f}, gradient {norm:.5f}")


report("PyTorch")
with tm.torch.accelerate():
    report("tilemul")
if not on_gpu:
    print("There is no NVIDIA GPU here, so accelerate() left every product to PyTorch.")
