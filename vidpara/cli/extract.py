"""``vidpara extract``."""

from argparse import Namespace

from vidpara.cli.batch import fill_folder, named_inputs
from vidpara.jobs import VIDEO_SUFFIXES, OutputFolder
from vidpara.runtime import Runtime
from vidpara.video.extractor import SIGLIP, FeatureExtractor
from vidpara.video.feature_files import write_features


def run(options: Namespace) -> int:
    inputs = named_inputs(options, VIDEO_SUFFIXES)
    runtime = Runtime.choose(options.device, options.precision)
    extractor = FeatureExtractor(options.extractor or SIGLIP, options.step, runtime)
    folder = OutputFolder(options.output, ".npz", extractor.fingerprint(), options.shard)
    return fill_folder(folder, inputs, options.shard, lambda video, _, target: write_features(target, extractor(video)))
