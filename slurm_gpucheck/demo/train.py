"""The demo's job: four ranks that meet at each step, until rank 2's data loader stops answering."""

import os
import socket
import time
from pathlib import Path

RANK, SIZE = int(os.environ.get("SLURM_PROCID", 0)), int(os.environ.get("SLURM_NTASKS", 1))
PORT_FILE = Path("port")


def connect() -> list[socket.socket]:
    """Rank 0 has a connection to each other rank."""
    if RANK == 0:
        with socket.create_server(("127.0.0.1", 0)) as server:
            PORT_FILE.write_text(f"{server.getsockname()[1]}\n")
            return [server.accept()[0] for _ in range(SIZE - 1)]
    while not (PORT_FILE.exists() and PORT_FILE.read_text().endswith("\n")):
        time.sleep(0.05)
    return [socket.create_connection(("127.0.0.1", int(PORT_FILE.read_text())))]


def load_batch(step: int) -> None:
    if RANK == 2 and step == 3:
        time.sleep(600)


def all_reduce(peers: list[socket.socket]) -> None:
    for peer in peers:
        peer.send(b".")
    for peer in peers:
        peer.recv(1)


def main() -> None:
    peers = connect()
    for step in range(10):
        load_batch(step)
        all_reduce(peers)
        if RANK == 0:
            print(f"step {step}", flush=True)


if __name__ == "__main__":
    main()
