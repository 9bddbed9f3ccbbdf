# Song et al. on YouCookII, step 2 of 3: likelihood training.
# The paper has no settings for this data, so these are ActivityNet's, with a shorter warm-up. Set init_from to null to skip step 1.
seed_everything: 0
output: runs/youcook2/memory
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/youcook2/memory-embedding/model
  preset: paper
  init_args:
    objective: likelihood
    start_window: 20
    learning_rate: 3.0e-4
    warmup_steps: 1000
    schedule: cosine
data:
  class_path: vidpara.YouCookIIDataModule
  init_args:
    annotations: data/youcook2/annotations
    features: data/youcook2/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
