"""The script that each rank runs when ``Pipeline.fit`` trains a stage on several devices."""

import signal
import sys
from pathlib import Path

import cloudpickle
import torch

from vidpara.errors import VidparaError
from vidpara.storage.atomic import write_text

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIGINT ignored.
    handover = Path(sys.argv[1])
    job, folder = cloudpickle.loads((handover / "job").read_bytes())
    torch.manual_seed(job.seed)
    try:
        job.run(folder)
    except VidparaError as error:
        write_text(handover / "error", str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
