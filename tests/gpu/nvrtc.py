"""NVIDIA's compiler, which needs no GPU."""

CAPABILITIES = ("75", "90")
CUPY_OPTIONS = (b"--std=c++17", b"-ftz=true", b"--device-as-default-execution-space")


def errors(source, capability):
    """The log of a failed compilation to machine code, with the options that CuPy adds."""
    from cuda.bindings import nvrtc  # Only Linux has it.

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [f"-arch=sm_{capability}".encode(), *CUPY_OPTIONS]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status == nvrtc.nvrtcResult.NVRTC_SUCCESS and nvrtc.nvrtcGetCUBINSize(program)[1]:
            return None
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        return f"{status}: {log.decode()}"
    finally:
        nvrtc.nvrtcDestroyProgram(program)
