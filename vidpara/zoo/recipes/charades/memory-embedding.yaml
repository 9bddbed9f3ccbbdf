# Song et al. on Charades, step 1 of 3: the joint embedding. The paper gives no schedule for it.
seed_everything: 0
output: runs/charades/memory-embedding
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    objective: embedding
    dropout: 0.1
    max_clips: 150
    max_words: 100
    min_count: 2
    learning_rate: 2.0e-4
    warmup_steps: 100
    schedule: cosine
data:
  class_path: vidpara.CharadesDataModule
  init_args:
    annotations: data/charades/annotations
    features: data/charades/features
    skip_missing: true  # The published features lack some videos.
    val: 0.0652  # It leaves the paper's 6,963 training videos.
    batch_size: 128  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 30
