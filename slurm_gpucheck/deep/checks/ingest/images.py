"""Synthetic JPEGs, as files and as TFRecords."""

import io
import os
import random
import struct
from functools import cache
from pathlib import Path

FEATURE = "image/encoded"
_CRC32C = 0x82F63B78
_DISTINCT = 4
_SHARD = 50  # records in a file
_HEAD, _TAIL = 12, 4  # a record's length and its checksum; the data's checksum


@cache
def pictures(size: str) -> list[bytes]:
    """Smoothed noise, which compresses about as a photograph does."""
    from PIL import Image

    width, height = map(int, size.split("x"))
    made = []
    for seed in range(_DISTINCT):
        coarse = (width // 8, height // 8)
        noise = Image.frombytes("RGB", coarse, random.Random(seed).randbytes(3 * coarse[0] * coarse[1]))
        file = io.BytesIO()
        noise.resize((width, height), Image.Resampling.BILINEAR).save(file, "JPEG", quality=75)
        made.append(file.getvalue())
    return made


def most_bytes(size: str, count: int) -> int:
    width, height = map(int, size.split("x"))
    return count * width * height // 3


def write(folder: Path, size: str, form: str, count: int) -> list[Path]:
    """Each TFRecord file gets the index that DALI needs beside it."""
    folder.mkdir()
    images = pictures(size)
    if form == "jpeg":
        return [_stored(folder / f"{number}.jpg", images[number % _DISTINCT]) for number in range(count)]
    records, files = [_record(image) for image in images], []
    for first in range(0, count, _SHARD):
        shard = [records[number % _DISTINCT] for number in range(first, min(count, first + _SHARD))]
        files.append(_stored(folder / f"{first}.tfrecord", b"".join(shard)))
        index = (f"{sum(map(len, shard[:at]))} {len(record)}\n" for at, record in enumerate(shard))
        files[-1].with_suffix(".idx").write_text("".join(index))
    return files


def read(path: Path) -> list[bytes]:
    """The JPEGs in a file of ours. The next read of it comes from the file system again."""
    data = path.read_bytes()
    evict(path)
    if path.suffix == ".jpg":
        return [data]
    images, at = [], 0
    while at < len(data):
        end = at + _HEAD + struct.unpack_from("<Q", data, at)[0]
        images.append(data[data.index(b"\xff\xd8\xff", at + _HEAD) : end])  # the image ends the message
        at = end + _TAIL
    return images


def evict(path: Path) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _stored(path: Path, data: bytes) -> Path:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fdatasync(file.fileno())  # only clean pages can be evicted
    evict(path)
    return path


def _record(image: bytes) -> bytes:
    """A tf.train.Example with one feature."""
    example = _field(1, _field(1, _field(1, FEATURE.encode()) + _field(2, _field(1, _field(1, image)))))
    length = struct.pack("<Q", len(example))
    return length + _checksum(length) + example + _checksum(example)


def _field(number: int, data: bytes) -> bytes:
    length, digits = len(data), [number << 3 | 2]
    while length > 0x7F:
        digits.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*digits, length]) + data


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [(value >> 1) ^ _CRC32C if value & 1 else value >> 1 for value in table]
    return table


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
