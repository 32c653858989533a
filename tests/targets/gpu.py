from typedgrad import OpenCL


def open_opencl(device):
    from typedgrad.backends import opencl

    return opencl.open_backend(device)


TARGETS = {"opencl": (OpenCL(), open_opencl)}
