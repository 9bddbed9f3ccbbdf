# VPCSum on YouCookII with the paper's settings, for vidpara fit-pipeline. Batch sizes are over all devices.
output: runs/youcook2/vpcsum
data:
  class_path: vidpara.YouCookIIDataModule
  init_args:
    annotations: data/youcook2/annotations
    features: data/youcook2/features
    skip_missing: true  # The published features lack some videos.
    num_workers: 4
proposer:
  class_path: vidpara.ProposalNet
  preset: paper
  trainer: {max_epochs: 9, batch_size: 16}
captioner:
  class_path: vidpara.ProposalCaptioner
  preset: paper
  init_args: {architecture: vtransformer, min_count: 3, max_events: 12}
  trainer: {max_epochs: 50, batch_size: 16}
visual_scorer:
  class_path: vidpara.ESGNScorer
  preset: paper
  trainer: {max_epochs: 25, batch_size: 1}
summarizer:
  class_path: vidpara.CaptionSummarizer
  preset: paper
  # The peak learning rate: the paper's 6e-4, divided by the square root of the warm-up steps (one epoch).
  init_args: {max_tokens: 1000, learning_rate: 1.6e-5}
  trainer: {max_epochs: 10, batch_size: 1}
pipeline:
  selection: {blocking: trigram}
