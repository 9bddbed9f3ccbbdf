# VPCSum's Table 3, on ActivityNet Captions ae-test, for vidpara fit-pipeline. Batch sizes are over all devices.
output: runs/activitynet/vpcsum-table-3
score_on: test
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
rows:
  Full:
    published: {bleu4: 10.89, meteor: 15.84, cider: 24.33, rep4: 1.54}
  Hard-label:
    summarizer.init_args.labels: hard
    published: {bleu4: 10.29, meteor: 14.99, cider: 21.71, rep4: 1.19}
  w/o vis:
    visual_scorer: null
    published: {bleu4: 10.68, meteor: 15.78, cider: 23.34, rep4: 1.36}
  w/o tri-blk:
    pipeline.selection.blocking: none
    published: {bleu4: 10.46, meteor: 15.61, cider: 21.40, rep4: 7.91}
  w/o pretrain:
    summarizer.init_args.encoder_mode: untrained
    published: {bleu4: 10.84, meteor: 15.81, cider: 24.00, rep4: 1.55}
  # The paper does not say whether these two keep the visual score and the blocking. Their Rep@4 suggests not.
  LexRank:
    summarizer: {class_path: vidpara.stages.LexRank}
    visual_scorer: null
    pipeline.selection.blocking: none
    published: {bleu4: 7.78, meteor: 13.65, cider: 14.19, rep4: 26.51}
  LSA:
    summarizer: {class_path: vidpara.stages.LSA}
    visual_scorer: null
    pipeline.selection.blocking: none
    published: {bleu4: 7.24, meteor: 14.48, cider: 12.43, rep4: 28.14}
