# Song et al. on ActivityNet Captions, step 3 of 3: self-critical fine-tuning.
seed_everything: 0
output: runs/activitynet/memory-reinforce
protocol: tokens
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/activitynet/memory/model
  init_args:
    objective: reinforce
    max_clips: 150
    max_words: 150
    max_generated: 59
    diversity_weight: 0.3
    learning_rate: 1.0e-5
    warmup_steps: 0
    schedule: constant
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 9  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
