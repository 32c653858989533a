"""Storage and kernels behind one contract, `contract.Backend`. It knows arrays, not Variables."""
