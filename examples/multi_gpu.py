"""Fine-tune on several GPUs. Run it again to resume.

Extract the features first, with one process for each GPU:

    for i in 0 1 2 3; do vidpara extract clips --output feats --shard $i/4 --device cuda:$i & done; wait

On one machine:

    torchrun --nproc-per-node 4 multi_gpu.py train.csv feats --devices 4

Under SLURM, on two:

    srun --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 python multi_gpu.py train.csv feats --devices 4 --nodes 2
"""

import argparse

import lightning as L

from vidpara import MemoryParagraphCaptioner, VideoTextDataModule
from vidpara.models import RunFolder

flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
flags.add_argument("captions")
flags.add_argument("features")
flags.add_argument("--devices", type=int, default=1, help="on each machine")
flags.add_argument("--nodes", type=int, default=1)
flags.add_argument("--epochs", type=int, default=10)
flags.add_argument("--output", default="runs/multi-gpu")
options = flags.parse_args()

L.seed_everything(0)
data = VideoTextDataModule(options.captions, val=0.2, features=options.features, batch_size=32)  # Over all GPUs.
model = MemoryParagraphCaptioner.from_pretrained("memory-activitynet-text").adapt(data)

run = RunFolder(options.output)  # Keeps the best epoch in OUTPUT/model, and a checkpoint to resume from.
trainer = L.Trainer(
    devices=options.devices,
    num_nodes=options.nodes,
    precision="bf16-mixed",
    max_epochs=options.epochs,
    default_root_dir=options.output,
    callbacks=[run],
)
run.fit(trainer, model, data)
