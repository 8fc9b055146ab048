"""`aggrex compare` and the pages of --report, against NumPy and an HTML parser."""

import html.parser
import os
import re

import numpy as np
import pytest

from tests.codecs.rounds import model
from tests.harness import load, run, save

HOSTILE = '<img src=x onerror="alert(1)">&amp;</td></svg>'
PRIVATE = "dp_mean(clip=1, noise_multiplier=1, clients_per_round=9, delta=1e-5)"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.rows, self.text = [], set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.text += data
        if self.tags and self.tags[-1] in ("td", "th") and data.strip():
            self.rows[-1][-1] += data

    def is_inert(self):
        return not {"script", "img", "link"} & set(self.tags) and not (
            {"src", "href", "onerror"} & self.attributes
        )


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("scratch")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))


def updates(count=9):
    rng = np.random.default_rng(count)
    return (rng.normal(size=40_000) + rng.normal(size=(count, 40_000))).astype("f4")


def files(models):
    return [save(f"c{i}.safetensors", m) for i, m in enumerate(models)]


def aggregate(*args):
    run("aggregate", "-o", "out.safetensors", *args)
    return load("out.safetensors")


def test_the_table_has_each_specs_error_and_size(tmp_path):
    base, weights = updates(1)[0], np.arange(1, 10)
    trained = base + updates()
    options = "--base", save("base.safetensors", base), "--seed", 4, *files(trained)
    weighted = "--weights", ",".join(map(str, weights))
    specs = ["mean", "drive | mean", "quantize(bits=4) | mean", "median", PRIVATE]
    given = [word for spec in specs for word in ("--spec", spec)]
    lines = run("compare", *given, *weighted, "--report", "r.html", *options).stdout.splitlines()
    rows = [line.split(maxsplit=4) for line in lines[1:]]
    assert [row[4].split("  #")[0] for row in rows] == specs

    exact = np.average(trained.astype("f8"), 0, weights)
    outputs = [aggregate("--spec", spec, *weighted, *options)["x"] for spec in specs[:3]]
    errors = [np.linalg.norm(out - exact) for out in [*outputs, np.median(trained, 0)]]
    assert [float(row[0]) for row in rows[:4]] == pytest.approx(
        errors / np.linalg.norm(exact - base), rel=0.01, abs=1e-6
    )
    assert [float(row[1]) for row in rows] == pytest.approx([32, 1, 4, 32, 32], abs=0.15)
    assert "takes no weights" in rows[3][4] and "epsilon" in rows[4][4]

    page = Page(tmp_path / "r.html")
    assert page.rows[1:] == rows and page.tags.count("circle") == 10 and page.is_inert()
    assert not os.listdir("scratch")


def test_compare_takes_every_kind_of_tensor_and_needs_no_state():
    specs = "--spec", "mean | sgd(momentum=0.9)", "--spec", "secure_sum(lower=-9, upper=9) | mean"
    base = save("base.safetensors", model(0))
    table = run("compare", *specs, "--base", base, *files(map(model, (1, 2, 3)))).stdout
    stepped, masked = (line.split() for line in table.splitlines()[1:])
    assert float(stepped[0]) < 1e-3 and float(masked[0]) < 1e-3 and masked[1] == "-"


@pytest.mark.parametrize(
    "options, status, cause",
    [
        (["--spec", "meen"], 2, "did you mean"),
        (["--spec", "drive | mean"], 2, "--deltas"),
        (["--spec", "krum(byzantine=5)"], 1, "too few clients"),
        (["--spec", "mean", "missing.safetensors"], 1, "missing.safetensors"),
    ],
)
def test_a_failed_comparison_leaves_nothing(options, status, cause):
    inputs = files([[1], [2]])
    assert cause in run("compare", "--report", "r.html", *options, *inputs, status=status).stderr
    assert sorted(os.listdir()) == [*inputs, "scratch"] and not os.listdir("scratch")


@pytest.mark.parametrize("deltas", [False, True])
def test_a_rounds_page_measures_clients_and_marks_outliers(tmp_path, deltas):
    base, steps = updates(1)[0], updates()
    steps[2] *= 10
    steps[5] *= -1
    ids = [HOSTILE if i == 5 else f"c{i}" for i in range(9)] + [HOSTILE + "2"]
    inputs = files([*(steps if deltas else base + steps), [0]])
    options = ["--base", save("base.safetensors", base), *["--deltas"] * deltas]
    options += ["--ids", ",".join(ids), "--bad-clients", "skip", "--report", "r.html"]
    step = aggregate("--spec", "median", *options, *inputs)["x"].astype("f8") - base

    page = Page(tmp_path / "r.html")
    rows = {row[0]: row[1:] for row in page.rows}
    for name, own in zip(ids, steps.astype("f8"), strict=False):
        norm = np.linalg.norm(own)
        expected = [norm, own @ step / norm / np.linalg.norm(step)]
        assert list(map(float, rows[name][1:3])) == pytest.approx(expected, rel=1e-3)
    marked = {name: rows[name][3] for name in ids[:9] if rows[name][3]}
    assert marked == {"c2": "large", HOSTILE: "disagrees"}
    assert (page.tags.count("circle"), page.tags.count("path")) == (7, 2)
    assert "tensor 'x'" in rows[ids[9]][0] and page.is_inert()


@pytest.mark.parametrize(
    "clients", [[[0.0]], [[1.0]] * 3, [np.float64([v]) for v in (1e-300, 1, 1e300, 0)]]
)
def test_a_page_copes_with_extremes(tmp_path, clients):
    aggregate("--spec", "median", "--report", "r.html", *files(clients))
    assert not re.search(r'"[^"]*(nan|inf)[^"]*"', (tmp_path / "r.html").read_text())
    assert len(Page(tmp_path / "r.html").rows) > len(clients)


def test_a_private_rounds_page_is_the_same_whoever_took_part(tmp_path):
    pages = []
    for clients in updates(), [*100 * updates(4), np.full(40_000, np.nan, "f4")]:
        options = "--deltas", "--bad-clients", "skip", "--report", "r.html"
        aggregate("--spec", f"zero(norm=500) | {PRIVATE}", *options, *files(clients))
        pages.append(Page(tmp_path / "r.html").text)
    assert pages[0] == pages[1] and "epsilon" in pages[0]


def test_a_secure_sums_page_measures_no_client(tmp_path):
    spec = "secure_sum(lower=-9, upper=9) | mean"
    aggregate("--spec", spec, "--deltas", "--report", "r.html", *files(updates()))
    page = Page(tmp_path / "r.html")
    assert "svg" not in page.tags and "c0" not in page.text
