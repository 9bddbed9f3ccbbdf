# Song et al.'s Table 3, on ActivityNet Captions ae-test: the memories and the objectives, without keyframes.
seed_everything: 0
output: runs/activitynet/song-table-3
protocol: tokens
score_on: test
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    keyframes: all
    dropout: 0.2
    max_clips: 150
    max_words: 150
    max_generated: 59
    learning_rate: 4.94e-4  # (512 × 8000)^-0.5
    warmup_steps: 8000
    schedule: inverse_sqrt
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    skip_missing: true  # The published features lack some videos.
    batch_size: 10  # Over all devices.
    num_workers: 4
trainer:
  max_epochs: 50
rows:
  Vanilla:
    model.init_args: {exposure: false, decay: false, unlikelihood: false}
    published: {bleu4: 11.53, meteor: 15.91, cider: 24.11, div1: 64.92, div2: 82.34, rep4: 3.17}
  Exposure:
    model.init_args: {decay: false, unlikelihood: false}
    published: {bleu4: 11.95, meteor: 15.94, cider: 25.52, div1: 66.79, div2: 82.81, rep4: 3.39}
  Decay:
    model.init_args: {exposure: false, unlikelihood: false}
    published: {bleu4: 11.91, meteor: 16.01, cider: 24.47, div1: 66.18, div2: 82.95, rep4: 2.87}
  Both memories:
    model.init_args: {unlikelihood: false}
    published: {bleu4: 11.61, meteor: 15.72, cider: 25.65, div1: 67.90, div2: 83.37, rep4: 2.80}
  Unlikelihood:
    published: {bleu4: 11.74, meteor: 15.64, cider: 26.55, div1: 68.42, div2: 83.95, rep4: 2.75}
  Relevance reward:
    start_from: Unlikelihood
    model.init_args: {objective: reinforce, learning_rate: 1.0e-5, warmup_steps: 0, schedule: constant, diversity_weight: 0}
    data.init_args.batch_size: 9
    published: {bleu4: 12.10, meteor: 15.85, cider: 27.06, div1: 67.81, div2: 83.45, rep4: 2.97}
  Both rewards:
    start_from: Unlikelihood
    model.init_args: {objective: reinforce, learning_rate: 1.0e-5, warmup_steps: 0, schedule: constant}
    data.init_args.batch_size: 9
    published: {bleu4: 12.20, meteor: 16.10, cider: 27.36, div1: 68.33, div2: 84.26, rep4: 2.63}
