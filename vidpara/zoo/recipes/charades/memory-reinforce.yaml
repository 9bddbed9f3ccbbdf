# Song et al. on Charades, step 3 of 3: self-critical fine-tuning.
seed_everything: 0
output: runs/charades/memory-reinforce
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/charades/memory/model
  init_args:
    objective: reinforce
    max_words: 100
    diversity_weight: 0.3
    learning_rate: 1.0e-5
    warmup_steps: 0
    schedule: constant
data:
  class_path: vidpara.CharadesDataModule
  init_args:
    annotations: data/charades/annotations
    features: data/charades/features
    batch_size: 25  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 10
