import os
import platform
import subprocess
import sys

import pytest

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
GENERIC = {"NUMBA_CPU_NAME": "generic"}
CHECK = """
from cubefactor.tasks import simd
from tests.tasks import test_products as checks
assert simd.LANES == {lanes}
checks.test_fused_pass_equals_its_three_products_at_any_shape()
"""


@pytest.mark.parametrize(("cpu", "lanes"), [(AVX2, 8), (GENERIC, 4)], ids=["haswell", "generic"])
def test_the_kernel_is_right_on_other_cpus(cpu, lanes):
    if cpu is AVX2 and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("this machine cannot run AVX2 code")
    script = "import tests.conftest" + CHECK.format(lanes=lanes)
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | cpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_run_where_no_folder_can_hold_their_cache(tmp_path):
    (tmp_path / "__pycache__").write_text("a file in the way, as even root cannot write here")
    (tmp_path / "doubling.py").write_text(
        "from cubefactor.compiled import kernel\n@kernel\ndef double(x): return 2 * x\nprint(double(21))"
    )
    blocked = str(tmp_path / "__pycache__" / "cache")
    homes = {"NUMBA_CACHE_DIR": blocked, "XDG_CACHE_HOME": blocked, "HOME": blocked}
    done = subprocess.run([sys.executable, tmp_path / "doubling.py"], env=os.environ | homes, capture_output=True)
    assert done.stdout.strip() == b"42", done.stderr
