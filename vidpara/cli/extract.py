"""``vidpara extract``: turn videos into feature files."""

from argparse import ArgumentParser, Namespace

from vidpara.cli import flags
from vidpara.cli.batch import fill_folder, named_inputs
from vidpara.paths import VIDEO_SUFFIXES
from vidpara.storage.features import write_features
from vidpara.storage.output_folder import OutputFolder


def add_arguments(parser: ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    flags.add_inputs(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="the output folder; finished videos are skipped")
    parser.add_argument("--extractor", metavar="NAME", help="an image encoder, by hub id or folder (SigLIP)")
    parser.add_argument("--step", type=float, default=1.0, metavar="SECONDS", help="time between rows (%(default)s)")
    flags.add_runtime(parser)


def run(options: Namespace) -> int:
    """Write a feature file for each video that has no valid one yet. Return the exit code."""
    inputs = named_inputs(options, VIDEO_SUFFIXES)

    from vidpara.backbones.image_encoder import SIGLIP, FeatureExtractor
    from vidpara.runtime import Runtime

    runtime = Runtime.choose(options.device, options.precision)
    extractor = FeatureExtractor(options.extractor or SIGLIP, options.step, runtime)
    folder = OutputFolder(options.output, ".npz", extractor.fingerprint(), options.shard)
    return fill_folder(folder, inputs, options.shard, lambda video, _, target: write_features(target, extractor(video)))
