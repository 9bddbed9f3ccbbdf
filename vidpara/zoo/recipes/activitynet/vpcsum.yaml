# VPCSum on ActivityNet Captions with the paper's settings, for vidpara fit-pipeline. Batch sizes are over all devices.
output: runs/activitynet/vpcsum
data:
  class_path: vidpara.ActivityNetDataModule
  init_args:
    annotations: data/activitynet/annotations
    features: data/activitynet/features
    skip_missing: true  # The published features lack some videos.
    num_workers: 4
proposer:
  class_path: vidpara.ProposalNet
  preset: paper
  trainer: {max_epochs: 9, batch_size: 16}
captioner:
  class_path: vidpara.ProposalCaptioner
  preset: paper
  init_args: {architecture: tsrm}
  trainer: {max_epochs: 25, batch_size: 1}
visual_scorer:
  class_path: vidpara.ESGNScorer
  preset: paper
  trainer: {max_epochs: 25, batch_size: 1}
summarizer:
  class_path: vidpara.CaptionSummarizer
  preset: paper
  # The peak learning rate: the paper's 6e-4, divided by the square root of the warm-up steps (one epoch).
  init_args: {max_tokens: 1700, learning_rate: 1.9e-5}
  trainer: {max_epochs: 10, batch_size: 10}
pipeline:
  selection: {blocking: trigram}
