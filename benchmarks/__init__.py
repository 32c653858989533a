"""typedgrad beside its peers: `python -m benchmarks --help`. docs/speed.md has the method."""
