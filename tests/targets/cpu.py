from typedgrad import CPU
from typedgrad.backends import cpu
from typedgrad.backends.cpu.reference import ReferenceBackend

TARGETS = {"numpy": (CPU(), ReferenceBackend), "c": (CPU(), cpu.open_backend)}
