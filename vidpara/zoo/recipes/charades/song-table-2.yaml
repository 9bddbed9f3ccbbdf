# Song et al.'s Table 2, on Charades, without keyframes.
seed_everything: 0
output: runs/charades/song-table-2
protocol: tokens
score_on: test
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    keyframes: all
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
rows:
  Vanilla:
    model.init_args: {exposure: false, decay: false, unlikelihood: false}
    published: {bleu4: 19.19, meteor: 19.80, cider: 25.30, div1: 72.90, div2: 86.13, rep4: 1.23}
  Likelihood:
    hidden: true
  Full:
    start_from: Likelihood
    model.init_args: {objective: reinforce, learning_rate: 1.0e-5, warmup_steps: 0, schedule: constant}
    data.init_args.batch_size: 10
    published: {bleu4: 20.34, meteor: 20.05, cider: 27.54, div1: 76.18, div2: 87.31, rep4: 0.92}
