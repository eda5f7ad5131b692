"""Runs the named benchmarks, or all of them, each in a fresh process."""

import subprocess
import sys

NAMES = "nmf", "unmix", "accuracy", "nbmf", "formats", "report", "operations", "kills", "everything"

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
