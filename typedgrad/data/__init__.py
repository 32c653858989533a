"""Data sets, readers, batches and augmentation."""

from typedgrad.data.augment import cutmix, cutout, mixup, random_crop, random_flip, shuffle
from typedgrad.data.batching import batches
from typedgrad.data.cifar import cifar10, cifar100
from typedgrad.data.datasets import Splits, fashion_mnist, fashion_sample, mnist
from typedgrad.data.epochs import Batches
from typedgrad.data.idx import read_idx
from typedgrad.data.images import ImageFolder, read_image
from typedgrad.data.loading import Dataset, loader, pad_sequences
from typedgrad.data.sampling import WeightedRandomSampler
from typedgrad.data.text import Corpus, Vocabulary, read_characters, read_pairs, read_words
from typedgrad.data.wav import Audio, read_wav

__all__ = [
    "Audio", "Batches", "Corpus", "Dataset", "ImageFolder", "Splits", "Vocabulary",
    "WeightedRandomSampler", "batches", "cifar10", "cifar100", "cutmix", "cutout", "fashion_mnist",
    "fashion_sample", "loader", "mixup", "mnist", "pad_sequences", "random_crop", "random_flip",
    "read_characters", "read_idx", "read_image", "read_pairs", "read_wav", "read_words", "shuffle",
]  # fmt: skip
