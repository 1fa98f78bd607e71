"""A rank's part in `straggler`: a stage of the pipeline that joins the same GPU of every node.

A small handshake comes before each transfer. It takes up the wait for a late neighbour, so that the
transfer's time is the link's alone. The chain is closed and run both ways, so each node has two links.
"""

from collections import defaultdict

import torch
import torch.distributed as dist

from slurm_gpucheck.deep.checks.straggler.delays import Stage
from slurm_gpucheck.deep.cluster.rank import Rank

_WARM_UP, _STEPS, _LEAST_STEPS, _SECONDS = 2, 50, 10, 10.0


def run(rank: Rank) -> Stage:
    rank.join()
    stages = rank.world // rank.per_node
    stage, chain = divmod(rank.number, rank.per_node)
    # Even links first, then odd ones, so that all can work at once and none waits in a circle.
    links = sorted({stage, (stage - 1) % stages} if stages > 2 else {0}, key=lambda link: (link % 2, link))
    hops = [way for link in links for way in ((link, (link + 1) % stages), ((link + 1) % stages, link))]
    message = torch.empty(
        (32 << 20 if rank.on_gpu else 1 << 20) // 2, dtype=torch.bfloat16, device=rank.device
    )
    matrix = torch.ones((2048, 2048) if rank.on_gpu else (64, 64), device=rank.device)
    signal, began = torch.zeros(1, device=rank.device), 0.0
    work: list[float] = []
    waits: list[float] = []
    transfers: dict[int, list[float]] = defaultdict(list)
    wrong_from: set[int] = set()
    for step in range(-_WARM_UP, _STEPS):
        if step == 0:
            for warm_up in (work, waits, transfers):
                warm_up.clear()
            began = rank.now()
        if step >= 0 and step % _LEAST_STEPS == 0:
            dist.all_reduce(signal.fill_(rank.now() - began > _SECONDS))
            if signal.item():
                break
        start, waited = rank.now(), 0.0
        torch.mm(matrix, matrix)
        rank.delay_if_slowed(start)
        work.append(rank.now() - start)
        for sender, receiver in hops:
            peer = (receiver if sender == stage else sender) * rank.per_node + chain
            value = (sender + step) % 100
            if sender == stage:
                message.fill_(value)
                if rank.fault == "corrupt":
                    message[-1] += 1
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
                transfers[sender].append(rank.now() - ready)
                waited += ready - start
                if (message != value).any():
                    wrong_from.add(sender)
        waits.append(waited)
    dist.barrier()
    by_sender = {sender: _milliseconds(times) for sender, times in transfers.items()}
    return Stage(_milliseconds(work), _milliseconds(waits), by_sender, frozenset(wrong_from))


def _milliseconds(times: list[float]) -> list[float]:
    return [round(1000 * seconds, 2) for seconds in times]
