# Song et al.'s Table 4, on ActivityNet Captions ae-test: the losses behind keyframe selection.
seed_everything: 0
output: runs/activitynet/song-table-4
protocol: tokens
score_on: test
model:
  class_path: vidpara.MemoryParagraphCaptioner
  preset: paper
  init_args:
    keyframes: learned
    keyframe_ratio: 0.5
    objective: likelihood
    dropout: 0.1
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
  Embedding:  # The reconstruction loss reads it. The paper gives no schedule for it.
    hidden: true
    model.init_args: {objective: embedding, learning_rate: 2.0e-4, warmup_steps: 100, schedule: cosine}
    data.init_args.batch_size: 128
    trainer.max_epochs: 30
  Likelihood:
    model.init_args: {reconstruction_weight: 0, sparsity_weight: 0}
    published: {bleu4: 11.60, meteor: 15.51, cider: 25.47, div1: 66.97, div2: 81.06, rep4: 4.30}
  Reconstruction:
    start_from: Embedding
    model.init_args: {sparsity_weight: 0}
    published: {bleu4: 11.41, meteor: 15.58, cider: 26.80, div1: 68.16, div2: 82.75, rep4: 2.82}
  Sparsity:
    model.init_args: {reconstruction_weight: 0}
    published: {bleu4: 11.34, meteor: 15.27, cider: 26.02, div1: 68.06, div2: 81.45, rep4: 3.77}
  All three:
    start_from: Embedding
    published: {bleu4: 11.67, meteor: 15.71, cider: 26.74, div1: 68.71, div2: 83.23, rep4: 2.52}
