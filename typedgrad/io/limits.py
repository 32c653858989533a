"""How much a file may ask of its reader. docs/data.md states each of these limits."""

# A compressed file may expand to `RATIO` times its size, or to so many bytes if that is more.
# Real data shrinks by less than that, except for arrays that are mostly zeros.
RATIO = 100
UNPACKED_DATA = 256_000_000
UNPACKED_CHECKPOINT = 1_000_000_000

# Parsing takes many times a header's size, so what it holds is counted as well as its bytes.
HEADER_BYTES = 100_000_000  # Of safetensors, and of a PyTorch file's entries: 40 and the key each.
HEADER_VALUES = 4_000_000  # The values of safetensors' JSON, or the opcodes of a pickle.
PICKLE_STACK = 1_000_000  # Only the items of one tuple lie on it all at once.
NPY_HEADER_BYTES = 10_000  # NumPy's own limit.
ZIP_DIRECTORY_BYTES = 50_000_000
PARTS = 10_000  # The chunks of a WAV file, or the members of a tar archive.
TAR_HEADER_BYTES = 1_000_000
