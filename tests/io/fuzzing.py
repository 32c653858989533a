"""Damages a valid file in many seeded ways: a reader must give a result or a clear error."""

import random
import tracemalloc

from typedgrad.io import FileFormatError

TOKENS = [b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0" * 4, b"\x7f\xff\xff\xff", b"-1", b"9" * 12, b"[["]


def damaged(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Headers are at either end.
        near = min(int(rng.expovariate(1 / 60)), max(len(data) - 1, 0))
        at = rng.choice([near, len(data) - 1 - near, rng.randrange(len(data) + 1)])
        token, other = rng.choice(TOKENS), rng.randrange(len(data) + 1)
        match rng.randrange(7):
            case 0:
                del data[at:]
            case 1:
                data[at : at + len(token)] = token
            case 2:
                data[at:at] = data[other : other + rng.randrange(20)]
            case 3:
                del data[at : at + rng.randrange(1, 9)]
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def fuzz(path, content, read, rounds, wrap=bytes):
    """`wrap` packs damaged content, to reach a parser that lies behind a checksum."""
    path.write_bytes(wrap(content))
    read(path)
    refused = 0
    tracemalloc.start()
    try:
        for seed in range(rounds):
            path.unlink()  # Some file systems wait for the disk when a file is overwritten.
            path.write_bytes(wrap(damaged(content, random.Random(seed))))
            try:
                read(path)
            except FileFormatError as error:
                assert str(path.parent) in str(error)
                refused += 1
            except Exception as error:
                error.add_note(f"with the seed {seed}")
                raise
            assert tracemalloc.get_traced_memory()[1] < 16 << 20, f"with the seed {seed}"
    finally:
        tracemalloc.stop()
    assert refused
