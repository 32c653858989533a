"""Opening devices, their memory and caches, and what goes wrong with them."""

import os
import subprocess
import sys
import textwrap
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import typedgrad as tg
from tests.targets.gpu import open_opencl
from typedgrad import DeviceError, OpenCL
from typedgrad.backends.formula import ADD, Formula
from typedgrad.backends.opencl import discovery


def run(program, **environment):
    """What a new process prints. It must succeed, and warnings go to the output too."""
    discovery.find_devices()  # Where there is no driver, this skips the test.
    done = subprocess.run(
        [sys.executable, "-c", "import typedgrad as tg\n" + textwrap.dedent(program)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture
def fresh():
    """A backend that a test may spoil."""
    return open_opencl(OpenCL())


def test_the_device_describes_itself():
    assert OpenCL() in tg.devices()
    assert OpenCL().name and OpenCL().memory > 2**20
    assert "f16" in OpenCL().features and OpenCL().capability is None


def test_an_unknown_device_names_those_that_exist():
    with pytest.raises(DeviceError, match=r"there is no OpenCL\(99\); OpenCL\(0\) is \w"):
        tg.zeros((1,), device=OpenCL(99))


def test_devices_are_named_by_text_and_by_any_integer():
    assert tg.device(" OpenCL:1") is tg.device(OpenCL(1)) is OpenCL(np.int64(1))
    for wrong in ("gpu", "opencl:", "cuda:-1", 0, None):
        with pytest.raises(DeviceError, match="is not a device; write"):
            tg.device(wrong)
    for wrong in (-1, 1.0, True, "0"):
        with pytest.raises(DeviceError, match="there is no OpenCL device with the index"):
            OpenCL(wrong)


@pytest.mark.parametrize(("module", "kind"), [("pyopencl", "opencl"), ("cupy", "cuda")])
def test_a_missing_package_says_what_to_install(module, kind):
    output = run(f"""
        import sys
        sys.modules["pyopencl"] = sys.modules["cupy"] = None
        print(tg.devices())
        try:
            tg.zeros((1,), device=tg.device("{kind}"))
        except tg.DeviceError as error:
            print(error)
    """)
    assert output.startswith("[CPU()]\n") and module in output
    assert f"pip install 'typedgrad[{kind}" in output


def load_with(monkeypatch, get_platforms):
    import pyopencl

    monkeypatch.setattr(pyopencl, "get_platforms", get_platforms)
    return discovery._load.__wrapped__()


def test_a_missing_driver_says_what_to_install(monkeypatch):
    import pyopencl

    def no_platforms():
        raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    with pytest.raises(DeviceError, match=r"no OpenCL driver.*(typedgrad\[pocl\]|PoCL)"):
        load_with(monkeypatch, no_platforms)


def test_gpus_come_first(monkeypatch):
    from pyopencl import device_type

    processor, card, broken = (
        types.SimpleNamespace(type=kind, available=True, compiler_available=compiles)
        for kind, compiles in ((device_type.CPU, 1), (device_type.GPU, 1), (device_type.GPU, 0))
    )
    platform = types.SimpleNamespace(get_devices=lambda: [processor, broken, card])
    assert load_with(monkeypatch, lambda: [platform]) == [card, processor]


@pytest.mark.parametrize(
    ("most_lanes", "own_local_memory", "local_bytes", "lanes"),
    [(1024, True, 48 << 10, 256), (384, False, 32 << 10, 64), (256, True, 16 << 10, 64)],
)
def test_work_groups_fit_the_gpu(most_lanes, own_local_memory, local_bytes, lanes):
    from pyopencl import device_local_mem_type as kinds
    from pyopencl import device_type

    from typedgrad.backends.opencl.driver import traits_of

    card = types.SimpleNamespace(
        type=device_type.GPU,
        max_compute_units=8,
        max_parameter_size=1024,
        max_work_group_size=most_lanes,
        max_work_item_sizes=[most_lanes] * 3,
        local_mem_type=kinds.LOCAL if own_local_memory else kinds.GLOBAL,
        local_mem_size=local_bytes,
    )
    assert traits_of(card).lanes == lanes


def test_parameters_beyond_the_device_s_limit_go_through_a_buffer():
    """PoCL does not enforce its limit. GPU drivers do, and `tg.jit` fuses up to 24 arrays."""
    backend = open_opencl(OpenCL(), interprets=False, parameter_bytes=1024)
    total = Formula("total", lambda *terms: sum(terms[1:], terms[0]), 24)
    terms = [backend.upload(np.full(3, number, np.float32)) for number in range(23)]
    sums = [backend.elementwise(total, (*terms, last), "f32")[0] for last in (0.5, 1.5)]
    assert [backend.download(y).tolist() for y in sums] == [[253.5] * 3, [254.5] * 3]
    assert [kernel.source.struct_in_buffer for kernel in backend.driver._kernels.values()] == [True]


def test_a_device_without_f64_refuses_it_and_does_the_rest(monkeypatch):
    from typedgrad.backends.opencl import driver

    real = driver.properties_of
    without = lambda hardware: real(hardware)._replace(features=frozenset({"f16"}))  # noqa: E731
    monkeypatch.setattr(driver, "properties_of", without)
    monkeypatch.setattr(OpenCL(), "_backend", open_opencl(OpenCL()))
    x = tg.ones((3,), device=OpenCL())
    for attempt in (lambda: x.astype(tg.f64), lambda: tg.variable(np.ones(2), device=OpenCL())):
        with pytest.raises(DeviceError, match="has no f64; use f32"):
            attempt()
    assert (x * 0.5).sum().item() == 1.5
    assert tg.randint(0, 1, (), device=OpenCL()).item() == 0
    assert tg.linspace(0, 1, 3, device=OpenCL()).sum().item() == 1.5


def test_a_failed_build_gives_the_compiler_s_words(gpu):
    fill = {"parameters": "OUT(f32) y", "loop_hint": "", "statements": "y[0] = not_declared;"}
    with pytest.raises(DeviceError, match=r"(?s)could not build the kernel.*not_declared"):
        gpu.driver.walk("elementwise.elementwise", {}, (1,), [(1,)], fill=fill)
    assert gpu.download(gpu.arange(2)).tolist() == [0, 1]


def test_launches_are_checked_against_the_signature(gpu):
    kernel, y = gpu.driver.kernel("random.arange", {"X": "i64"}), gpu.empty((2,), "i64")
    for numbers in ({}, {"count": 2, "more": 1}, {"count": [2]}):
        with pytest.raises(TypeError, match="kernel arange takes"):
            kernel.bind(1, **numbers)
    for arrays, scalars in (([], []), ([y, y], []), ([gpu.empty((2,), "f32")], []), ([y], [1])):
        with pytest.raises(TypeError, match=r"kernel arange takes arrays of \['i64'\]"):
            kernel.bind(1, count=2)(*arrays, scalars=scalars)


@pytest.mark.posix
def test_a_forked_child_is_refused_and_the_parent_goes_on():
    output = run("""
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = tg.ones((3,), device=tg.OpenCL())
        x + x
        if not os.fork():
            for use in (lambda: x + x, x[0].item, x.device.synchronize, lambda: tg.OpenCL(1).name):
                try:
                    use()
                except tg.DeviceError as error:
                    print(error)
            del x
            sys.exit()
        print(os.wait()[1], (x + x)[0].item())
    """)
    assert output.count("forked after OpenCL had started") == 4
    assert output.endswith("0 2.0\n")


def test_running_out_of_memory_frees_the_pool_and_then_raises(fresh):
    fresh.driver.properties = fresh.properties()._replace(memory=16 << 20)
    cycle = [fresh.empty((7 << 20,), "u8")]
    cycle.append(cycle)
    del cycle
    kept = fresh.empty((12 << 20,), "u8")
    assert fresh.driver.pool.managed_bytes < 16 << 20
    with pytest.raises(DeviceError, match=r"out of memory.*16 MiB in all.*no room for 6 MiB"):
        fresh.empty((6 << 20,), "u8")
    del kept
    assert fresh.download(fresh.full((6 << 20,), 1, "u8")).all()


def test_an_array_larger_than_the_driver_allows_names_that_limit(fresh):
    fresh.driver.largest_buffer = 4 << 20
    with pytest.raises(DeviceError, match=r"allows 4 MiB in one array.*no room for 6 MiB"):
        fresh.empty((6 << 20,), "u8")


def test_an_array_larger_than_the_device_leaves_it_usable(gpu):
    with pytest.raises(MemoryError, match="out of memory"):
        tg.zeros((2**25, 2**25), device=gpu.device)
    assert tg.ones((3,), device=gpu.device).sum().item() == 3


def test_a_loop_that_never_waits_reuses_its_memory(fresh):
    x = fresh.full((1000,), 0, "f32")
    for _ in range(2000):
        (x,) = fresh.elementwise(ADD, (x, 1), "f32")
    assert fresh.driver.pool.held_blocks <= 2
    assert len(fresh.driver._recent) + len(fresh.driver._earlier) <= 512
    assert (fresh.download(x) == 2000).all()


def test_changing_shapes_do_not_pile_up_in_the_pool(fresh):
    for megabytes in range(20, 60):
        fresh.empty((megabytes << 20,), "u8")
    assert fresh.driver.pool.managed_bytes < 400 << 20


def test_an_upload_does_not_see_later_changes(gpu):
    values = np.zeros(10, np.float32)
    uploads = []
    for number in range(50):
        values[:] = number
        uploads.append(gpu.upload(values))
    assert [gpu.download(x)[-1] for x in uploads] == list(range(50))


def test_threads_share_a_device(gpu):
    def count(step):
        x = tg.zeros((5,), device=gpu.device)
        for _ in range(300):
            x = x + step
        return x.sum().item()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(count, (1, 2, 3, 4))) == [1500, 3000, 4500, 6000]
    finally:
        sys.setswitchinterval(interval)


def test_binaries_are_kept_and_a_damaged_one_is_rebuilt(tmp_path, monkeypatch):
    import pyopencl

    discovery.find_devices()
    monkeypatch.setenv("TYPEDGRAD_CACHE", str(tmp_path))
    from_source, real = [], pyopencl.Program

    def program(context, *given):
        from_source.append(len(given) == 1)
        return real(context, *given)

    def use():
        backend = open_opencl(OpenCL())
        backend.driver.builder.keeps_binaries = True  # As on drivers other than PoCL.
        assert backend.download(backend.arange(3)).tolist() == [0, 1, 2]

    monkeypatch.setattr(pyopencl, "Program", program)
    use()
    use()
    (kept,) = tmp_path.glob("opencl-*.bin")
    kept.write_bytes(kept.read_bytes()[:-100])
    use()
    use()
    assert from_source == [True, False, True, False]


def test_a_cache_that_cannot_be_written_warns_once_and_still_runs(tmp_path):
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "below")
    program = "print(tg.ones((), device=tg.OpenCL()).item())"
    output = run(program, HOME=nowhere, XDG_CACHE_HOME=nowhere, TYPEDGRAD_CACHE=nowhere)
    assert output.count("cannot write its kernel cache") == 1
    assert output.endswith("1.0\n")
