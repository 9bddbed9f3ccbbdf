# Song et al. on ActivityNet Captions, step 1 of 3: the joint embedding. The paper gives no schedule for it.
seed_everything: 0
output: runs/activitynet/memory-embedding
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    objective: embedding
    max_clips: 150
    max_words: 150
    learning_rate: 2.0e-4
    warmup_steps: 100
    schedule: cosine
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 128  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 30
