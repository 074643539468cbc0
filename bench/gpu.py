"""Check CuPy and JAX against NumPy on a GPU, then time the kernels beside their peers.

The exit status is 1 if any result differs, or if there is no GPU.
"""

import argparse
import os
import sys
from pathlib import Path

import gpu_parity


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check parity alone, at a small size, on the CPU",
    )
    parser.add_argument("--output", type=Path, help="also write each line to this file")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def say(line):
        print(line, flush=True)
        if options.output:
            with options.output.open("a") as file:
                print(line, file=file)

    backends = gpu_parity.find_backends(options.dry_run)
    if not backends:
        sys.exit("Neither CuPy nor JAX finds a GPU. To try the CPU, pass --dry-run.")
    cases = gpu_parity.DRY_RUN_CASES if options.dry_run else gpu_parity.CASES
    agree = [gpu_parity.run_case(case, backends, say) for case in cases]
    if not all(agree):
        sys.exit("Some results differ from NumPy's.")
    if not options.dry_run:
        import gpu_speed

        gpu_speed.run(say, backends.get("JAX"))


if __name__ == "__main__":
    main()
