"""Builds OpenCL programs, and keeps them on disk."""

import contextlib
import hashlib
import re
import warnings

import pyopencl as cl

from typedgrad.backends import cache


class Builder:
    def __init__(self, context: cl.Context, hardware: cl.Device) -> None:
        self.context = context
        self.hardware = hardware
        self.options = ["-w"]
        if hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self.options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        pocl = re.search(r"PoCL (\d+)", hardware.platform.version, re.IGNORECASE)
        if pocl and pocl[1] == "3":
            # It would spend most of each build on reading the declarations of all of OpenCL C.
            self.options += ["-D_OPENCL_H_", "-DTG_OWN_DECLARATIONS"]
        # PoCL keeps its programs itself, in the folder that it was given as it loaded. Asking it
        # for a binary would compile each kernel twice more.
        self.keeps_binaries = not pocl

    def build(self, text: str) -> cl.Program:
        if not self.keeps_binaries:
            return self._finish(cl.Program(self.context, text))
        hardware = self.hardware
        maker = (hardware.name, hardware.driver_version, hardware.platform.version)
        path = cache.entry("opencl", ".bin", text, *self.options, *maker)
        with contextlib.suppress(OSError, cl.Error):
            kept = path.read_bytes()
            digest, binary = kept[:32], kept[32:]
            if digest == hashlib.sha256(binary).digest():  # A damaged binary can crash a driver.
                return self._finish(cl.Program(self.context, [hardware], [binary]))
        program = self._finish(cl.Program(self.context, text))
        with contextlib.suppress(OSError), cache.publishing(path) as draft:  # The disk may be full.
            (binary,) = program.binaries
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
        return program

    def _finish(self, program: cl.Program) -> cl.Program:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers log every success.
            program.build(self.options)
        return program
