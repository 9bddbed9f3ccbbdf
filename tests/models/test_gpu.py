"""Every module on a CUDA device, in every precision. ``make test-gpu`` runs these. They download nothing."""

import copy

import pytest
import torch

from tests.toys import world
from tests.toys.modules import CASES, MEMORY_ABLATIONS
from vidpara.models.memory.cuda_graphs import Recorder

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:CUDA graphs cannot be used"),
]

PRECISIONS = ["32-true", "bf16-mixed", "bf16-true"]
VARIANTS = {name: (name, {}) for name in CASES} | {
    **{f"memory, {name}": ("memory", MEMORY_ABLATIONS[name]) for name in ("vanilla", "embedding", "both rewards")},
    "memory, graphs": ("memory", {"cuda_graphs": True, "rerank": 0}),
    "memory, graphs, both rewards": ("memory", {"cuda_graphs": True, "objective": "reinforce"}),
    "memory, beam search": ("memory", {"beams": 3, "block_ngrams": 3}),
    "transformer_xl, beam search": ("transformer_xl", {"beams": 3}),
    "vlm, paragraphs": ("vlm", {"mode": "paragraph"}),
    "tsrm, reinforce": ("tsrm", {"objective": "reinforce"}),
}


def trainer(epochs=1, **options):
    return world.trainer(epochs, accelerator="cuda", devices=1, **options)


def outputs(case, model, data):
    return [case.infer(model, data.video(example), example) for example in data.splits["val"][:2]]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_module_trains_validates_saves_and_runs(variant, precision, toy, tmp_path):
    name, settings = VARIANTS[variant]
    case = CASES[name]
    data = case.data(toy)
    model = case.build(toy, data, **settings)
    before = copy.deepcopy(model.state_dict())
    run = trainer(precision=precision, limit_train_batches=4, accumulate_grad_batches=2, num_sanity_val_steps=1)
    run.fit(model, data)
    assert model.monitor in run.callback_metrics
    assert all(value.isfinite().all() for value in [*run.callback_metrics.values(), *model.parameters()])
    assert any(not before[key].to(tensor).equal(tensor) for key, tensor in model.state_dict().items())

    model.save_pretrained(tmp_path / "saved")
    loaded = case.module.from_pretrained(tmp_path / "saved").to("cuda", model.dtype)
    assert outputs(case, loaded, data) == outputs(case, model.cuda(), data)


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_gives_the_cpus_validation_scores(name, toy, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = CASES[name].data(toy)
    model = CASES[name].build(toy, data)
    on_gpu, on_cpu = (run.validate(model, data, verbose=False)[0] for run in (trainer(), world.trainer()))
    if name == "proposals":  # Its loss samples cells with the device's own random numbers.
        del on_gpu["val/loss"], on_cpu["val/loss"]
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 1e-3), ("bf16-mixed", 0.1), ("bf16-true", 0.1)])
def test_training_with_cuda_graphs_and_gradient_accumulation_equals_eager(precision, tolerance, toy, monkeypatch):
    recorded, record = [], Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda self, work: recorded.append(work) or record(self, work))
    data, gradients = world.data(toy), {False: [], True: []}
    for graphs, steps in gradients.items():
        model = CASES["memory"].build(
            toy, data, dropout=0.0, feature_dropout=0.0, learning_rate=1e-4, rerank=0, cuda_graphs=graphs
        )

        def keep_gradients(optimizer, model=model, steps=steps):
            steps.append(torch.cat([x.grad.float().flatten() for x in model.parameters() if x.grad is not None]))

        model.on_before_optimizer_step = keep_gradients
        trainer(2, precision=precision, accumulate_grad_batches=3).fit(model, data)
    assert len(recorded) >= 3  # Forward, backward and decoding.
    assert len(gradients[True]) == 4
    for eager, graphed in zip(*gradients.values(), strict=True):
        assert (graphed - eager).norm() < tolerance * eager.norm()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_captioner_learns_to_read_the_video_with_cuda_graphs(precision, toy):
    data = world.data(toy)
    settings = {"keyframes": "all", "dropout": 0.0, "feature_dropout": 0.0, "unlikelihood": False, "rerank": 0}
    model = CASES["memory"].build(toy, data, **settings, learning_rate=1e-2, cuda_graphs=True)
    trainer(40, precision=precision, limit_val_batches=0).fit(model, data)
    examples = data.splits["test"]
    paragraphs = model.cuda().generate([data.video(example) for example in examples])
    assert sum(found.text == example.references[0] for found, example in zip(paragraphs, examples, strict=True)) >= 7
