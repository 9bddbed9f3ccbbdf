# Song et al. on YouCookII, step 1 of 3: the joint embedding. The paper gives no schedule for it.
seed_everything: 0
output: runs/youcook2/memory-embedding
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    objective: embedding
    start_window: 20
    learning_rate: 2.0e-4
    warmup_steps: 100
    schedule: cosine
data:
  class_path: vidpara.YouCookIIDataModule
  init_args:
    annotations: data/youcook2/annotations
    features: data/youcook2/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 128  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 30
