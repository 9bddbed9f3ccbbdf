# Song et al. on YouCookII, step 3 of 3: self-critical fine-tuning.
seed_everything: 0
output: runs/youcook2/memory-reinforce
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/youcook2/memory/model
  init_args:
    objective: reinforce
    diversity_weight: 0.3
    learning_rate: 1.0e-5
    warmup_steps: 0
    schedule: constant
data:
  class_path: vidpara.YouCookIIDataModule
  init_args:
    annotations: data/youcook2/annotations
    features: data/youcook2/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 10
