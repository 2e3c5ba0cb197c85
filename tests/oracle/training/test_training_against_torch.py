"""The oracle's training agrees with one process of torch, which takes each batch whole."""

import numpy as np
import pytest

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases import scenarios
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.training.judging import Run
from sbpcheck.oracle.training.models import bert
from sbpcheck.oracle.training.optimizers import Adam
from sbpcheck.oracle.training.progress import unpack_feed

torch = pytest.importorskip("torch")
nn = torch.nn


def described(case, variables):
    """The scenario's own steps, as torch's calls. It gives the loss and what is evaluated."""
    from sbpcheck.backends.dtensor.calls import CALLS

    run = case.training

    def apply(step, operands):
        return operands[0] if step.op == "cast" else CALLS[step.op](*operands, **step.keywords)

    def model(fields, evaluating=False):
        given = {x.number: variables[x.name] for x in run.variables}
        given |= {x.number: fields[x.name] for x in run.fields}
        return run.graph.compute(given, [run.evaluation if evaluating else run.loss], apply)[0]

    return model


def settled(x):
    return Reference(x.type, x.value.astype(x.type.dtype))


def assert_agrees(name, make_model=described):
    case = parse_id(f"{name}/dtype=f64")
    run, feed = case.training, make_feed(case, "balanced")
    tensors, _, microbatches = unpack_feed(run, [torch.tensor(x) for x in feed.values], case.counts)
    trained = [x.name for x in run.parameters]
    variables = {n: nn.Parameter(x) if n in trained else x for n, x in tensors.items()}
    model, parameters = make_model(case, variables), [variables[name] for name in trained]
    if isinstance(run.optimizer, Adam):
        optimizer = torch.optim.Adam(parameters, run.optimizer.rate)
    else:
        optimizer = torch.optim.SGD(parameters, run.optimizer.rate, run.optimizer.momentum)

    def whole(batch):
        return {x.name: torch.cat([each.fields[x.number] for each in batch]) for x in run.fields}

    def same(want, got, tolerance=1e-9):
        np.testing.assert_allclose(want.value.astype(float), got.detach(), tolerance, tolerance)

    oracle = Run(run, feed, case.counts)
    update = oracle.loop.update  # As when a backend is judged, it starts from exact gradients.
    oracle.loop.update = lambda gradients: update({n: settled(x) for n, x in gradients.items()})
    # torch adds 1e-6 to the norm, and Adam magnifies what is left of a gradient that cancels.
    slack = 1e-5 if run.clip else 1e-7
    for step in range(run.steps):
        these = slice(step * run.accumulate, (step + 1) * run.accumulate)
        with np.errstate(all="ignore"):
            want = oracle.loop.step(oracle.microbatches[these])
        # As when a backend is judged, the bounds of one step do not go into the next.
        oracle.loop.variables = {name: settled(x) for name, x in want.variables.items()}
        oracle.loop.state = {name: list(map(settled, x)) for name, x in want.state.items()}
        optimizer.zero_grad()
        (loss := model(whole(microbatches[these]))).backward()
        same(want.loss, loss, slack)
        for name in trained:
            same(want.gradients[name], variables[name].grad, slack if step else 1e-9)
        if run.clip:
            same(want.norm, nn.utils.clip_grad_norm_(parameters, run.clip), slack)
        optimizer.step()
        for name, x in variables.items():
            same(want.variables[name], x, slack)
            held = [v for key, v in optimizer.state.get(x, {}).items() if key != "step"]
            for ours, theirs in zip(
                want.state.get(name, []), filter(torch.is_tensor, held), strict=True
            ):
                same(ours, theirs, slack)
    if run.evaluation is not None:
        with np.errstate(all="ignore"):
            want = oracle.loop.evaluate(oracle.microbatches[-1])
        same(want, model(whole(microbatches[-1:]), evaluating=True), slack)


DESCRIBED = [
    "train/mixed-parallel/parallel=dp-mp",
    "train/mixed-parallel/parallel=dp-pp/accumulate=3/optimizer=adam/data=ignored",
    "train/pipeline",
    "train/reshape-under-accumulation",
    "train/reshape-under-accumulation/steps=3/data=ignored",
    "train/zero/stage=3/half=0/accumulate=2",
    "train/zero/half=0/accumulate=2/loss=mean",
    "train/tied-weights/parallel=pp",
    "train/pod/replicas=4",
    "train/global-norm",
    "train/global-norm/clip=1000",
]


@pytest.mark.parametrize("name", DESCRIBED)
def test_a_scenario(name):
    assert_agrees(name)


def test_no_scenario_is_left_out():
    by_hand = {"train/mlp", "train/grouped-batch-norm", "train/bert-layer"}
    every = {scenario.name for scenario in scenarios.training.SCENARIOS}
    assert {"/".join(name.split("/")[:2]) for name in DESCRIBED} | by_hand == every


def adopt(module, name, variables):
    module.weight, module.bias = variables[f"{name}.weight"], variables.get(f"{name}.bias")
    return module


def test_the_mlp():
    def make_model(case, variables):
        layers = [adopt(nn.LayerNorm(64), "norm", variables)]
        for block in ("first", "second"):
            layers.append(adopt(nn.Linear(64, 256), f"{block}.up", variables))
            layers += [nn.GELU("tanh"), adopt(nn.Linear(256, 64), f"{block}.down", variables)]
        return lambda fields: ((nn.Sequential(*layers)(fields["x"]) - fields["label"]) ** 2).mean()

    assert_agrees("train/mlp", make_model)


@pytest.mark.parametrize(
    "options", ["group=1", "group=2/uneven=1", "group=4/format=nhwc/momentum=1"]
)
def test_grouped_batch_norm(options):
    def make_model(case, variables):
        groups, norms = case.mesh.shape[0], []
        for group in range(groups):
            norm = nn.BatchNorm2d(3, momentum=1 if "momentum" in options else 0.1)
            norm.running_mean = variables["norm.mean"].chunk(groups)[group]
            norm.running_var = variables["norm.variance"].chunk(groups)[group]
            norms.append(adopt(norm, "norm", variables))

        def model(fields, evaluating=False):
            x = fields["x"].movedim(3, 1) if "nhwc" in options else fields["x"]
            parts = (x * variables["gain"]).chunk(groups, 1)
            y = torch.cat(
                [n.train(not evaluating)(p) for n, p in zip(norms, parts, strict=True)], 1
            )
            return y if evaluating else ((y - fields["target"]) ** 2).sum()

        return model

    assert_agrees(f"train/grouped-batch-norm/{options}", make_model)


def test_bert():
    transformers = pytest.importorskip("transformers")
    places = {
        **{f"embeddings.{ours}_embeddings": ours for ours in ("word", "position")},
        "embeddings.token_type_embeddings": "type",
        "embeddings.LayerNorm": "embedded",
        **{f"encoder.layer.0.attention.self.{ours}": ours for ours in ("query", "key", "value")},
        "encoder.layer.0.attention.output.dense": "output",
        "encoder.layer.0.attention.output.LayerNorm": "attended",
        "encoder.layer.0.intermediate.dense": "up",
        "encoder.layer.0.output.dense": "down",
        "encoder.layer.0.output.LayerNorm": "encoded",
    }

    def make_model(case, variables):
        config = transformers.BertConfig(
            vocab_size=bert.WORDS,
            hidden_size=bert.WIDTH,
            num_hidden_layers=1,
            num_attention_heads=bert.HEADS,
            intermediate_size=bert.INNER,
            max_position_embeddings=bert.POSITIONS,
            pad_token_id=None,
        )
        theirs = transformers.BertModel(config, add_pooling_layer=False).double().eval()
        for place, name in places.items():
            adopt(theirs.get_submodule(place), name, variables)
        assert set(theirs.parameters()) == set(variables.values())

        def model(fields, evaluating=False):
            given = (fields[name] for name in ("ids", "mask", "types", "positions"))
            y = theirs(*given).last_hidden_state
            return y if evaluating else ((y - fields["target"]) ** 2).mean()

        return model

    assert_agrees("train/bert-layer/inputs=fed/accumulate=2", make_model)
