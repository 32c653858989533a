from tests.cpu.compare import tuned_backend
from typedgrad import CPU
from typedgrad.backends.cpu.reference import ReferenceBackend

# "c" opens the tuned backend itself, so a missing compiler fails and is not served by NumPy.
TARGETS = {"numpy": (CPU(), ReferenceBackend), "c": (CPU(), lambda device: tuned_backend())}
