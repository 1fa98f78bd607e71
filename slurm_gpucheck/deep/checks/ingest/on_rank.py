"""A rank's part in `ingest`: reading, decoding and resizing images into its GPU, with DALI or PyTorch."""

import io
import itertools
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from slurm_gpucheck.deep.checks.ingest import images
from slurm_gpucheck.deep.checks.ingest.tasks import Loaded, LoadImages, Rate
from slurm_gpucheck.deep.cluster.rank import Rank
from slurm_gpucheck.deep.cluster.workspace import plain_errors

_SIDE = 224  # what ResNet-50 takes
_MOST_WORKERS = 32
Batches = Iterator[int]  # each time that images have arrived on the device, their number


def run(rank: Rank, work: LoadImages) -> Loaded:
    settings = work.settings
    workers = settings.workers or min(_MOST_WORKERS, max(1, len(os.sched_getaffinity(0)) // rank.per_node))
    folder, rates = Path(work.folder, str(rank.number)), {}
    with rank.connect() as channel:
        for size, form in itertools.product(settings.sizes, settings.formats):
            with plain_errors(folder.parent):
                files = images.write(folder, size, form, settings.images)
            batch = settings.batch_small if size == "800x600" else settings.batch_large
            if work.dali:
                batches, prefetched = _dali(rank, files, batch, workers, settings.images), 4
            else:
                batches, prefetched = _pytorch(rank, files, batch, workers), 2 * workers
            next(batches)
            channel.wait_for_all()
            for _ in range(prefetched):  # these were loaded during the wait
                next(batches)
            count, began = 0, time.perf_counter()
            while (seconds := time.perf_counter() - began) < settings.seconds:
                start = time.perf_counter()
                count += next(batches)
                rank.delay_if_slowed(start)
            del batches
            channel.wait_for_all()
            image_bytes = sum(file.stat().st_size for file in files) / settings.images
            rates[f"{form}_{size}"] = Rate(count / seconds, count * image_bytes / seconds)
            shutil.rmtree(folder)
    return Loaded(rates, "DALI" if work.dali else "a PyTorch loader")


class _Decoded(IterableDataset[torch.Tensor]):
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        assert worker
        own = self.files[worker.id % len(self.files) :: worker.num_workers]
        for data in (data for file in itertools.cycle(own) for data in images.read(file)):
            yield torch.from_numpy(
                np.array(Image.open(io.BytesIO(data)).resize((_SIDE, _SIDE), reducing_gap=2))
            )


def _pytorch(rank: Rank, files: Sequence[Path], batch: int, workers: int) -> Batches:
    for pixels in DataLoader(_Decoded(files), batch, num_workers=workers, multiprocessing_context="fork"):
        arrived = pixels.to(rank.device)
        if not arrived[-1].max().item():
            raise ValueError("a decoded image arrived blank")
        yield len(arrived)


def _dali(rank: Rank, files: Sequence[Path], batch: int, workers: int, image_count: int) -> Batches:
    from nvidia.dali import Pipeline, fn, tfrecord

    names = list(map(str, files))
    with Pipeline(batch, workers, rank.device.index) as pipeline:
        if files[0].suffix == ".jpg":
            encoded = fn.readers.file(files=names, dont_use_mmap=True)[0]
        else:
            indices = [str(file.with_suffix(".idx")) for file in files]
            features = {images.FEATURE: tfrecord.FixedLenFeature((), tfrecord.string, "")}
            encoded = fn.readers.tfrecord(
                path=names, index_path=indices, features=features, dont_use_mmap=True
            )
            encoded = encoded[images.FEATURE]
        decoded = fn.decoders.image(encoded, device="mixed" if rank.on_gpu else "cpu")
        pipeline.set_outputs(fn.resize(decoded, size=(_SIDE, _SIDE)))
    pipeline.build()
    images_a_file, behind = image_count / len(files), itertools.cycle(files)
    still_cached = 0.0
    while True:
        pipeline.run()
        still_cached += batch
        while (
            still_cached >= images_a_file
        ):  # it reads in order, so the files behind it can leave the page cache
            images.evict(next(behind))
            still_cached -= images_a_file
        yield batch
