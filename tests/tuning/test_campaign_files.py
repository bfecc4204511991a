from pathlib import Path

import numpy as np
import pytest

from csan_dist import UserError
from csan_dist.evaluation.intervals import paired_gap
from csan_dist.methods import METHODS
from csan_dist.reports import tables
from csan_dist.tuning.campaign import load_campaign
from csan_dist.tuning.results import MEASURES, Comparison, Row

SHIPPED = Path(__file__).parents[2] / "tune"


def test_the_shipped_campaigns_load():
    campaigns = {file.stem: load_campaign(file, {}, {}) for file in SHIPPED.glob("*.yaml")}
    assert len(campaigns["paper-alpha-beta"].grid()) == 66
    assert campaigns["default"] == load_campaign(None, {}, {})
    assert list(campaigns["default"].search) == ["alpha", "beta", "chi", "lr"]
    assert campaigns["default"].search["beta"].values == [1e-5, 1.0]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_a_default_space(method):
    search = load_campaign(None, {"method": method}, {}).search
    assert search
    assert set(search) <= set(METHODS[method].settings.model_fields)


def test_yaml_words_and_letter_case_mean_what_they_say(tmp_path):
    (tmp_path / "file.yaml").write_text("Search:\r\n  Kernel: {Grid: [on, off]}\r\n  scaling: {grid: [None, AUTO]}\r\n")
    search = load_campaign(tmp_path / "file.yaml", {}, {}).search
    assert (search["kernel"].values, search["scaling"].values) == (["on", "off"], ["none", "auto"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails: 3\nsearch: {lr: {grid: [1]}}", "Did you mean 'trials'"),
        ("search: {alhpa: {grid: [1]}}", "Did you mean 'alpha'"),
        ("search: {lr: [1, 2]}", "Search lr by"),
        ("search: {alpha: {log: [0, 1]}}", "above 0"),
        ("search: {lr: {uniform: [2, 1]}}", "rising"),
        ("search: {lr: {grid: [-1]}}", "Bad setting lr"),
        ("search: {lr: {log: [1, 2]}}", "needs a budget"),
        ("trials: 0\nsearch: {lr: {grid: [1]}}", "trials=0"),
        ("trials: 3", "needs a `search:`"),
        ("search: {lr: {grid: [1]}}\nsearch: {alpha: {grid: [1]}}", "search.* twice"),
        ("search: [", "not valid YAML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "file.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_campaign(tmp_path / "file.yaml", {}, {})


def test_the_bootstrap_interval_matches_normal_theory():
    folds = list(np.random.default_rng(0).normal(0.02, 0.1, (4, 250)))
    gap, low, high = paired_gap(folds)
    assert gap == pytest.approx(np.mean(folds))
    assert (gap - low, high - gap) == pytest.approx([1.96 * np.std(folds) / 1000**0.5] * 2, rel=0.1)


def test_names_stay_text_in_every_table():
    figures = dict.fromkeys([*MEASURES, "val_map", "seconds"], 0.5)
    row = Row(dataset="=1+1|<b>\\input{x}_%", method="csan", runs=1, failed=0, mean=figures)
    comparison = Comparison(name="", run_id=None, rows=[row])
    assert tables.as_csv(comparison).splitlines()[1].startswith("'=1+1")
    assert r"=1+1\|\<b\>\\input{x}\_%" in tables.as_markdown(comparison)
    assert r"=1+1\textbar{}\textless{}b\textgreater{}\textbackslash{}input\{x\}\_\% &" in tables.as_latex(comparison)
