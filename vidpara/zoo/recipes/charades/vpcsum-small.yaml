# A VPCSum that trains on a CPU, for vidpara fit-pipeline. Change the data to use it on your own.
output: runs/charades/vpcsum-small
data:
  class_path: vidpara.CharadesDataModule
  init_args:
    annotations: data/charades/annotations
    features: data/charades/features
    skip_missing: true  # The published features lack some videos.
    events: sta
    batch_size: 16
proposer:
  class_path: vidpara.ProposalNet
  trainer: {max_epochs: 9}
captioner:
  class_path: vidpara.ProposalCaptioner
  trainer: {max_epochs: 15}
visual_scorer:
  class_path: vidpara.ESGNScorer
  trainer: {max_epochs: 8}
summarizer:
  class_path: vidpara.CaptionSummarizer
  trainer: {max_epochs: 6}
pipeline:
  selection: {sentence_words: 6}  # Select the sentences jointly. Tuning on validation replaces this length.
