"""Every module here is loaded. It may add workloads, and enter contenders for any workload.

    add(Workload("sum", "the sum of a million numbers", peer="NumPy"))

    @enter("NumPy", "sum")
    def total() -> Step:
        return np.ones(1_000_000, np.float32).sum

A contender's process imports only its own module, so keep each library in a module of its own. A
module whose library is not installed is reported and left out.
"""
