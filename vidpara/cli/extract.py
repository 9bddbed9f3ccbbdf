"""``vidpara extract``: turn videos into feature files."""

from argparse import ArgumentParser, Namespace
from functools import partial

from vidpara.cli import flags
from vidpara.cli.output import Job, named_inputs
from vidpara.paths import VIDEO_SUFFIXES
from vidpara.storage import hub
from vidpara.storage.migrations import earlier_extractor_fingerprints
from vidpara.storage.output_folder import OutputFolder, ResultSettings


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
    from vidpara.storage.features import write_features

    runtime = Runtime.choose(options.device, options.precision)
    extractor = FeatureExtractor(options.extractor or SIGLIP, options.step, runtime)
    fingerprint = extractor.fingerprint()
    source, arguments = hub.load_arguments(extractor.name)
    earlier = partial(earlier_extractor_fingerprints, source, arguments.get("revision"), extractor.step)
    settings = ResultSettings(lambda *_: fingerprint, earlier)
    folder = OutputFolder(options.output, ".npz")
    job = Job(folder)
    pending = job.pending(inputs, options.shard, settings)

    def write(name: str) -> None:
        folder.write(name, lambda path: write_features(path, extractor(pending[name])))

    return job.run(pending, write, len(pending))
