"""What the checks across nodes share: pairs, the rendezvous, links, PyTorch ranks and storage clients."""
