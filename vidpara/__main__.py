"""``python -m vidpara``, for launchers such as ``torchrun -m vidpara``."""

import sys

from vidpara.cli import main

if __name__ == "__main__":
    sys.exit(main())
