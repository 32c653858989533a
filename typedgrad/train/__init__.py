"""The Trainer, its parts for hand-written loops, and data parallelism over MPI."""

from typedgrad.train.metrics import EarlyStopping, Metrics
from typedgrad.train.parallel import average_buffers, average_gradients, data_parallel
from typedgrad.train.processes import rank, world_size
from typedgrad.train.reports import Log, plot, progress
from typedgrad.train.sharding import shard
from typedgrad.train.snapshots import Snapshot
from typedgrad.train.trainer import Trainer

__all__ = [
    "EarlyStopping", "Log", "Metrics", "Snapshot", "Trainer", "average_buffers",
    "average_gradients", "data_parallel", "plot", "progress", "rank", "shard", "world_size",
]  # fmt: skip
