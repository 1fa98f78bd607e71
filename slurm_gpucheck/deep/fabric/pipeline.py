"""A rank's part in `straggler`: a stage of the pipeline that joins the same GPU of every node.

A small handshake comes before each transfer. It takes up the wait for a late neighbour, so that the
transfer's time is the link's alone. The chain is closed and run both ways, so each node has two links.
"""

from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist

from slurm_gpucheck.deep.fabric.rank import Rank

_WARM_UP, _STEPS, _LEAST_STEPS, _SECONDS = 2, 50, 10, 10.0


def run(rank: Rank) -> dict[str, Any]:
    """Milliseconds by step: `work`, `wait`, and the transfer from each neighbour, by its place."""
    rank.join()
    stages, (stage, chain) = rank.world // rank.per_node, divmod(rank.number, rank.per_node)
    # Even links first, then odd ones, so that all can work at once and none waits in a circle.
    links = sorted({stage, (stage - 1) % stages} if stages > 2 else {0}, key=lambda link: (link % 2, link))
    hops = [way for link in links for way in ((link, (link + 1) % stages), ((link + 1) % stages, link))]
    message = torch.empty(
        (32 << 20 if rank.on_gpu else 1 << 20) // 2, dtype=torch.bfloat16, device=rank.device
    )
    matrix = torch.ones((2048, 2048) if rank.on_gpu else (64, 64), device=rank.device)
    signal, began = torch.zeros(1, device=rank.device), 0.0
    times: dict[str, list[float]] = defaultdict(list)
    wrong: dict[str, int] = defaultdict(int)
    for step in range(-_WARM_UP, _STEPS):
        if step == 0:
            times.clear()
            began = rank.now()
        if step >= 0 and step % _LEAST_STEPS == 0:
            dist.all_reduce(signal.fill_(rank.now() - began > _SECONDS))
            if signal.item():
                break
        start, waited = rank.now(), 0.0
        torch.mm(matrix, matrix)
        rank.dawdle(start)
        times["work"].append(rank.now() - start)
        for sender, receiver in hops:
            peer = (receiver if sender == stage else sender) * rank.per_node + chain
            value = (sender + step) % 100
            if sender == stage:
                message.fill_(value)
                message[-1] += rank.fault == "corrupt"
                start = rank.now()
                dist.send(signal, peer)
                dist.recv(signal, peer)
                waited += rank.now() - start
                dist.send(message, peer)
            else:
                start = rank.now()
                dist.recv(signal, peer)
                ready = rank.now()
                dist.send(signal, peer)
                dist.recv(message, peer)
                times[str(sender)].append(rank.now() - ready)
                waited += ready - start
                wrong[str(sender)] += bool((message != value).any())
        times["wait"].append(waited)
    dist.barrier()
    return {"ms": {key: [round(1000 * t, 2) for t in row] for key, row in times.items()}, "wrong": wrong}
