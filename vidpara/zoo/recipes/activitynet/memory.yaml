# Song et al. on ActivityNet Captions, step 2 of 3: likelihood training.
# The paper's settings. Set init_from to null to skip step 1.
seed_everything: 0
output: runs/activitynet/memory
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/activitynet/memory-embedding/model
  preset: paper
  init_args:
    objective: likelihood
    learning_rate: 4.94e-4  # (512 × 8000)^-0.5
    warmup_steps: 8000
    schedule: inverse_sqrt
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
