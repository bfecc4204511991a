"""Each loss against a plain float64 transcription of docs/methods.md, with loops where the code has matrices."""

import dataclasses
import math

import numpy as np
import pytest
import torch

from csan_dist.methods import METHODS
from csan_dist.methods.settings import Shape
from csan_dist.training.gradient_trainer import Stepper
from csan_dist.training.group import WorkerGroup
from data_loaders.batching.batches import Batch

SHAPE = Shape({"image": 7, "text": 5}, classes=3, multi_label=True, rows=100)
LABELS = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1]], dtype=float)
VIEWS = ("image", "text")
OTHER = {"image": "text", "text": "image"}
CODE = {"image": np.array([1, 0]), "text": np.array([0, 1])}
ROWS = range(len(LABELS))
norm = np.linalg.norm


class Case:
    def __init__(self, method, recipe="paper", features=None, shape=SHAPE, **settings):
        torch.manual_seed(0)
        method = METHODS[method]
        small = {"hidden": 6} if "hidden" in method.settings.model_fields else {}
        self.settings = method.configure(recipe, small | settings).for_data(shape)
        method = method.chosen_by(self.settings)
        self.objective = method.objective(method.embedder(self.settings, shape), self.settings, shape).double()
        for parameter in self.objective.parameters():
            torch.nn.init.normal_(parameter, std=0.6)
        self.x = features or {o: np.random.default_rng(dim).normal(size=(6, dim)) for o, dim in SHAPE.dims.items()}
        self.batch = Batch({o: torch.tensor(x) for o, x in self.x.items()}, torch.tensor(LABELS))
        self.weights = {name: value.numpy().copy() for name, value in self.objective.state_dict().items()}

    def layer(self, name, row):
        return self.weights[f"{name}.weight"] @ row + self.weights.get(f"{name}.bias", 0)

    def judge(self, y):
        return self.layer("discriminator.output", relu(self.layer("discriminator.hidden", y)))

    def terms(self):
        return self.objective.terms(self.objective(self.batch))

    def assert_terms(self, expected):
        assert {name: term.item() for name, term in self.terms().items()} == pytest.approx(expected, rel=1e-7)


def relu(row):
    return np.maximum(row, 0)


def softmax(row):
    return np.exp(row) / np.exp(row).sum()


def cosine(a, b):
    return a @ b / max(norm(a) * norm(b), 1e-30)


def similar(i, j):
    return float(LABELS[i] @ LABELS[j] > 0)


def half_sum(term, rows=ROWS):
    return sum(np.mean([term(o, i) for i in rows]) for o in VIEWS) / 2


def log_loss(logits, target):
    return -target @ np.log(softmax(logits)) / target.sum()


def pairwise(y):
    def pair(a, b, i, j):
        c = cosine(y[a][i], y[b][j])
        return math.log(1 + math.sqrt(math.exp(c))) - similar(i, j) * c / 2

    kinds = (("image", "text"), ("image", "image"), ("text", "text"))
    return sum(np.mean([pair(a, b, i, j) for i in ROWS for j in ROWS]) for a, b in kinds)


def csan_terms(case, fix_length=lambda y: y, squash=lambda d: d, probed=ROWS):
    def generate(o, x):
        return fix_length(relu(case.layer(f"embedder.second.{o}", relu(case.layer(f"embedder.first.{o}", x)))))

    y = {o: [generate(o, x) for x in case.x[o]] for o in VIEWS}
    back = {
        o: [case.layer(f"decoders.{o}", relu(case.layer(f"embedder.second.{OTHER[o]}", v))) for v in y[o]]
        for o in VIEWS
    }
    return y, {
        "adversarial": half_sum(lambda o, i: norm(squash(case.judge(y[o][i])) - CODE[OTHER[o]]) ** 2, probed),
        "discriminator": half_sum(lambda o, i: norm(squash(case.judge(y[o][i])) - CODE[o]) ** 2, probed),
        "semantic": half_sum(lambda o, i: norm(case.layer("embedder.classifier", y[o][i]) - LABELS[i])),
        "correlation": pairwise(y),
        "paired": norm(np.array(y["image"]) - np.array(y["text"]), "fro") / len(ROWS),
        "cross_s": half_sum(lambda o, i: norm(case.layer(f"coupled_classifier.{o}", back[o][i]) - LABELS[i]), probed),
        "cross_r": half_sum(
            lambda o, i: abs(back[o][i] - case.x[o][i]).mean() + abs(generate(o, back[o][i]) - y[o][i]).mean(), probed
        ),
    }


def test_csan_as_published():
    case = Case("csan")
    case.assert_terms(csan_terms(case)[1])


def test_csan_by_default():
    case = Case("csan", "default", dropout=0)
    y, expected = csan_terms(case, lambda y: 8 * y / max(norm(y), 1e-6), softmax, probed=range(2))
    expected["semantic"] = half_sum(
        lambda o, i: (
            norm(case.layer("embedder.regressor", y[o][i]) / 4 - LABELS[i]) ** 2
            + log_loss(case.layer("embedder.classifier", y[o][i]), LABELS[i])
        )
    )
    case.assert_terms(expected)


def test_csan_generators_descend_eq_13_and_the_discriminator_eq_14():
    """By finite differences of the transcription, so one backward pass must equal the two of the paper."""
    case = Case("csan", alpha=0.7, beta=0.3, chi=2)
    sum(case.objective.weights[name] * term for name, term in case.terms().items()).backward()

    def loss(of_discriminator):
        t = csan_terms(case)[1]
        total = t["adversarial"] + 0.7 * t["semantic"] + 0.3 * (t["correlation"] + 2 * t["paired"])
        return t["discriminator"] if of_discriminator else total + t["cross_r"] + t["cross_s"]

    for name, parameter in case.objective.named_parameters():
        start, direction = case.weights[name], np.random.default_rng(0).normal(size=parameter.shape)
        ends = []
        for step in (1e-6, -1e-6):
            case.weights[name] = start + step * direction
            ends.append(loss(name.startswith("discriminator")))
        case.weights[name] = start
        assert (parameter.grad.numpy() * direction).sum() == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-4), name


def test_csan_with_every_weight_at_zero_has_no_gradient():
    zeros = dict.fromkeys(("alpha", "beta", "adversarial", "discriminator", "cross_r", "cross_s"), 0)

    def largest_gradient(**weights):
        case = Case("csan", **weights)
        sum(case.objective.weights[name] * term for name, term in case.terms().items()).backward()
        return max(parameter.grad.abs().max() for parameter in case.objective.parameters())

    assert largest_gradient(**zeros) == 0
    assert all(largest_gradient(**zeros | {name: 1}) > 0 for name in zeros)


@pytest.mark.parametrize("goal", ["pair", "both"])
def test_csan_on_pairs_takes_equal_captions_and_classes_as_right_answers(goal):
    shape = dataclasses.replace(SHAPE, dims={"image": 5, "text": 5}, goal=goal, shares_space=True)
    x = {o: np.random.default_rng(number).normal(size=(6, 5)) for number, o in enumerate(VIEWS)}
    x["text"][3] = x["text"][0]
    case = Case("csan", "default", x, shape, dropout=0, temperature=0.5, class_share=0.3)
    y = {o: [row / norm(row) + case.layer(f"embedder.corrections.{o}", row / norm(row)) for row in x[o]] for o in VIEWS}

    def target(i):
        same = np.array([i == j or {i, j} == {0, 3} for j in ROWS], dtype=float)
        alike = np.maximum(same, [similar(i, j) for j in ROWS]) if goal == "both" else same
        return 0.7 * same / same.sum() + 0.3 * alike / alike.sum()

    expected = half_sum(lambda o, i: log_loss(np.array([cosine(y[o][i], v) / 0.5 for v in y[OTHER[o]]]), target(i)))
    assert case.terms()["semantic"].item() == pytest.approx(expected, rel=1e-7)


def test_dscmr():
    case = Case("dscmr")
    y = {
        o: [case.layer("embedder.shared", relu(case.layer(f"embedder.first.{o}", x))) for x in case.x[o]] for o in VIEWS
    }
    case.assert_terms(
        {
            "semantic": 2 * half_sum(lambda o, i: norm(case.layer("classifier", y[o][i]) - LABELS[i])),
            "correlation": pairwise(y),
            "paired": np.mean([norm(y["image"][i] - y["text"][i]) for i in ROWS]),
        }
    )
    assert case.objective.weights == {"semantic": 1, "correlation": 1e-3, "paired": 0.1}


def game_terms(case, y):
    modality = half_sum(lambda o, i: log_loss(case.judge(y[o][i]), CODE[o]))
    semantic = 2 * half_sum(lambda o, i: log_loss(case.layer("classifier", y[o][i]), LABELS[i]))
    assert case.objective.weights["adversarial"] < 0 < case.objective.weights["discriminator"]
    return {"semantic": semantic, "adversarial": modality, "discriminator": modality}


def test_cmsal():
    case = Case("cmsal", blocks=3)

    def generate(o, x):
        blocks = np.append(x, np.zeros(-len(x) % 3)).reshape(3, -1)
        f, g, h = ([case.layer(f"embedder.attention.{o}.{name}", block) for block in blocks] for name in "fgh")
        outputs = [softmax(np.array([f[i] @ g[j] for j in range(3)])) @ np.array(h) for i in range(3)]
        return case.layer(f"embedder.attention.{o}.projection", np.concatenate(outputs))

    s = {o: [generate(o, x) for x in case.x[o]] for o in VIEWS}
    distances = np.array([[norm(s["image"][i] - s["text"][j]) for j in ROWS] for i in ROWS])
    similarity = np.mean([(distances[i, j] - norm(LABELS[i] - LABELS[j])) ** 2 for i in ROWS for j in ROWS])
    case.assert_terms(game_terms(case, s) | {"similarity": similarity})
    queries, gallery = (
        case.objective.embedder.vectors(torch.tensor(np.array(s[o])), o, role)
        for o, role in zip(VIEWS, ("query", "gallery"), strict=True)
    )
    np.testing.assert_array_equal((-queries @ gallery.T).argsort(dim=1), distances.argsort(axis=1))


def perceptrons(case):
    layers = "embedder.layers.{}.{}".format
    return {
        o: [case.layer(layers(o, "second"), relu(case.layer(layers(o, "first"), x))) for x in case.x[o]] for o in VIEWS
    }


def test_acmr():
    case = Case("acmr", common=4, margin=0.3)
    y = {o: np.tanh(rows) for o, rows in perceptrons(case).items()}
    triplet = 2 * np.mean(
        [
            max(0, 0.3 + cosine(y[o][i], y[OTHER[o]][j]) - cosine(y[o][i], y[OTHER[o]][i]))
            for o in VIEWS
            for i in ROWS
            for j in ROWS
            if not similar(i, j)
        ]
    )
    case.assert_terms(game_terms(case, y) | {"triplet": triplet})


def test_dcmh():
    case = Case("dcmh", bits=4)
    y = perceptrons(case)
    theta = np.array(y["image"]) @ np.array(y["text"]).T / 2
    case.assert_terms(
        {
            "likelihood": np.mean(
                [math.log(1 + math.exp(theta[i, j])) - similar(i, j) * theta[i, j] for i in ROWS for j in ROWS]
            ),
            "quantisation": half_sum(lambda o, i: ((np.sign(y["image"][i] + y["text"][i]) - y[o][i]) ** 2).mean()),
            "balance": np.mean([np.mean(y[o], axis=0) ** 2 for o in VIEWS]),
        }
    )


@pytest.mark.parametrize("method", ["csan", "dscmr", "sm", "cmsal", "acmr", "dcmh"])
@pytest.mark.parametrize("recipe", ["paper", "default"])
@pytest.mark.parametrize("trouble", ["huge features", "zero rows and identical outputs"])
def test_awkward_batches_give_finite_losses_and_gradients(method, recipe, trouble):
    case = Case(method, recipe)
    objective, scale = case.objective.float(), 1e4 if trouble == "huge features" else 0
    for name, parameter in objective.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.zeros_(parameter)
    batch = Batch({o: scale * x.float() for o, x in case.batch.features.items()}, case.batch.labels.float())
    assert Stepper(objective, case.settings, WorkerGroup(torch.device("cpu"))).backward(batch).isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())
