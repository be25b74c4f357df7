import subprocess
import sys

# bitsandbytes wants the Hub's kernel only on a CPU with AVX512-BF16, so only there can this fail.
PROGRAM = """
import sys, types
import fctrain.models.local.hub_kernels as hub_kernels

requests = []
sys.modules["kernels"] = kernels = types.ModuleType("kernels")
kernels.get_kernel = lambda name, **options: requests.append(name)
hub_kernels.import_bitsandbytes_offline()
assert "bitsandbytes.backends.cpu.ops" in sys.modules and sys.modules["kernels"] is kernels and not requests
"""


def test_importing_bitsandbytes_asks_for_no_kernel_and_warns_of_none():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "kernels-community" not in done.stderr, done.stderr
