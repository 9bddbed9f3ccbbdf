# Song et al. on Charades, step 3 of 3: self-critical fine-tuning.
seed_everything: 0
output: runs/charades/memory-reinforce
protocol: tokens
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/charades/memory/model
  init_args:
    objective: reinforce
    max_clips: 150
    max_words: 100
    min_count: 2
    diversity_weight: 0.3
    learning_rate: 1.0e-5
    warmup_steps: 0
    schedule: constant
data:
  class_path: vidpara.CharadesDataModule
  init_args:
    annotations: data/charades/annotations
    features: data/charades/features
    skip_missing: true  # The published features lack some videos.
    val: 0.0652  # It leaves the paper's 6,963 training videos.
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
