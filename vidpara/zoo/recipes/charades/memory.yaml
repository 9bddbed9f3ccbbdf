# Song et al. on Charades, step 2 of 3: likelihood training.
# The authors' settings, with learned keyframes. Set init_from to null to skip step 1.
seed_everything: 0
output: runs/charades/memory
protocol: tokens
model:
  class_path: vidpara.MemoryParagraphCaptioner
  init_from: runs/charades/memory-embedding/model
  preset: paper
  init_args:
    objective: likelihood
    dropout: 0.1
    max_clips: 150
    max_words: 100
    min_count: 2
    learning_rate: 6.99e-4  # (512 × 4000)^-0.5
    warmup_steps: 4000
    schedule: inverse_sqrt
data:
  class_path: vidpara.CharadesDataModule
  init_args:
    annotations: data/charades/annotations
    features: data/charades/features
    skip_missing: true  # The published features lack some videos.
    val: 0.0652  # It leaves the paper's 6,963 training videos.
    batch_size: 25  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
