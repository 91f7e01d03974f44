"""Trains with PyTorch's DistributedDataParallel, each process on WebGPU.

On one machine: torchrun --standalone --nproc-per-node 2 examples/distributed.py
For several, give torchrun its usual --nnodes and --rdzv-endpoint.
"""

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")  # gradients are averaged on the host
rank, processes = distributed.get_rank(), distributed.get_world_size()

torch.manual_seed(0)
x = torch.randn(256, 16)
labels = (x[:, :8].sum(1) > x[:, 8:].sum(1)).long()
network = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2))
model = nn.parallel.DistributedDataParallel(torch.compile(network, backend="pyweb"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for _ in range(30):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rank::processes]), labels[rank::processes]).backward()
    optimizer.step()

print(f"The loss on all data is {nn.functional.cross_entropy(network(x), labels):.5f}.\n", end="")
distributed.destroy_process_group()
