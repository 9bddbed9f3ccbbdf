# Song et al. on ActivityNet Captions, step 2 of 3: likelihood training.
# The authors' settings, with learned keyframes. Set init_from to null to skip step 1.
seed_everything: 0
output: runs/activitynet/memory
protocol: tokens
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/activitynet/memory-embedding/model
  preset: paper
  init_args:
    objective: likelihood
    dropout: 0.1  # The authors use 0.2 without keyframes.
    max_clips: 150
    max_words: 150
    max_generated: 59
    learning_rate: 4.94e-4  # (512 × 8000)^-0.5
    warmup_steps: 8000
    schedule: inverse_sqrt
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
