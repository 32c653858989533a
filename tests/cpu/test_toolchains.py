"""The C source under other compilers, for other processors, and under sanitizers."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cpu.processes import python
from tests.cpu.test_formulas import MIXED
from typedgrad.backends.cpu import formulas
from typedgrad.backends.cpu.compiler import KERNELS
from typedgrad.backends.program import lower

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="names Linux's x86 tools"
    ),
]

NAMES = ("formulas", "arrays", "convolutions", "fused", "triangles_and_transforms", "updates")
FILES = [*(f"tests/cpu/test_{name}.py" for name in NAMES), "tests/jit/test_endings.py"]
# Each kernel takes a build for each half, so only those with code of their own for halves are run.
HALVES = "tests/cpu/test_halves.py::test_"
CONVERSIONS = [f"{HALVES}every_half_widens_exactly_and_every_tie_rounds_to_even"]
BLOCKS = [HALVES + name for name in ("formulas_on_any_strides", "products", "convolutions")]


def run_tests(*arguments, **variables):
    python("-m", "pytest", "-qxs", "-p", "no:cacheprovider", *arguments, timeout=1800, **variables)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-DWIDEST"), ("clang", "-march=haswell"), ("clang", "-march=x86-64")],
)
def test_other_compilers_and_vector_widths(compiler, flags):
    chosen = (*FILES, *CONVERSIONS, "-k", "not i64 and not u8 and not f64")
    run_tests(*chosen, CC=compiler, TYPEDGRAD_CFLAGS=flags)


def test_the_compiler_from_pip_serves_where_there_is_no_other(tmp_path):
    run_tests(
        *FILES,
        *CONVERSIONS,
        "-k",
        "test_matrix_products or ulps or every_half",
        CC=None,
        PATH=tmp_path,
    )


def test_addresses_and_undefined_behaviour():
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    others = subprocess.check_output(["gcc", "-print-file-name=libstdc++.so"], text=True).strip()
    run_tests(
        *("-p", "tests.cpu.exact_memory", *FILES, *BLOCKS, "tests/test_op_table.py", "--targets=c"),
        *("-k", "not test_op_table or test_f32"),
        CC="gcc",
        TYPEDGRAD_CFLAGS="-O1 -g1 -DSANITIZED -fsanitize=address,undefined -fno-sanitize-recover",
        LD_PRELOAD=f"{runtime} {others}",
        ASAN_OPTIONS="detect_leaks=0",
        PYTHONMALLOC="malloc",
    )


def test_the_pool_has_no_data_race(tmp_path):
    source, program = Path(__file__).with_name("pool_stress.c"), tmp_path / "stress"
    flags = ("-O1", "-g", "-fsanitize=thread", "-pthread", "-I", KERNELS)
    subprocess.run(["gcc", *flags, source, "-o", program], check=True)
    done = subprocess.run([program], capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("compiler", "product"),
    [
        (["aarch64-linux-gnu-gcc"], r"fmla\s+v\d+\.4s"),
        (["gcc", "-march=skylake-avx512"], r"vfmadd\w+\s+%zmm"),
        (["clang", "-march=skylake-avx512"], r"vfmadd\w+\s+%zmm"),
    ],
)
def test_the_source_compiles_to_neon_and_avx512(tmp_path, compiler, product):
    formula = tmp_path / "formula.c"
    formula.write_text(formulas._source(lower(MIXED, ("f32", None, "f32", "bool_"), "f32")))
    flags = ("-O2", "-S", "-Wall", "-Werror", "-Wno-unused", "-I", KERNELS)
    flags += ("-DValue=f32", "-DTotal=f64", "-DSUM")
    sources = (formula, *KERNELS.glob("*.c"))
    for more in (("-DT=f32", *sources), ("-DT=f16", "-DHALF=f16", KERNELS / "gemm.c")):
        subprocess.run([*compiler, *flags, *more], cwd=tmp_path, check=True)
        assert re.search(product, (tmp_path / "gemm.s").read_text())
