import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import gpufit

pytestmark = pytest.mark.usefixtures("tracer")

TINY = {
    "model_name_or_path": "tiny/llama",
    "per_device_train_batch_size": 64,
    "block_size": 512,
    "do_eval": True,
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def charts(self):
        starts = [n for n, (tag, _) in enumerate(self.tags) if tag == "svg"]
        return [self.tags[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def peak_over_budget(chart):
    """As drawn: the height of the stack over that of the budget line."""
    points = [attrs["points"] for tag, attrs in chart if tag == "polygon"]
    heights = [float(y) for text in points for y in re.findall(r",([\d.]+)", text)]
    budget = next(float(a["y1"]) for tag, a in chart if tag == "line" and "class" in a)
    return (max(heights) - min(heights)) / (max(heights) - budget)


def test_the_charts_show_the_figures_of_the_verdict(write):
    result = gpufit.optimize(write(TINY), target_vram=700, report="out/fit.html")
    assert (result.verdict, result.report) == ("fits", Path("out/fit.html"))
    page = Page(result.report)
    before, after, batches = page.charts()
    assert peak_over_budget(before) == pytest.approx(result.before.required_mib / 700, rel=0.01)
    assert peak_over_budget(after) == pytest.approx(result.memory.required_mib / 700, rel=0.01)
    assert [attrs["r"] for tag, attrs in batches if tag == "circle"].count("6") == 2
    assert f"{result.changes[0].saves_mib:,} MiB" in page.text
    for line in (*result.diff.splitlines(), *result.assumptions, "evaluation", "activations"):
        assert line in page.text


def test_the_page_loads_and_runs_nothing(write):
    page = Page(gpufit.optimize(write(TINY), gpu=["t4", "4050"], report="a.html")[0].report)
    assert len(page.charts()) == 4
    assert not {"script", "link", "img", "iframe"} & {tag for tag, _ in page.tags}
    assert [attrs["href"] for _, attrs in page.tags if "href" in attrs] == ["#gpu1", "#gpu2"]
    assert not re.search(r"url\(|@import", page.text)


def test_there_is_a_report_without_a_fit_and_without_a_trace(write):
    result = gpufit.optimize(write(TINY), target_vram=256, keep=["seq-len"], report="a.html")
    assert result.verdict == "too_big"
    assert result.advice[0] in Page("a.html").text

    result = gpufit.optimize("translator.yaml", gpu="4050", report="a.html", dry_run=True)
    assert (result.output, Page("a.html").text.count("no trace")) == (None, 1)
    assert result.warnings[0] in Page("a.html").text


def test_only_an_untouched_report_is_overwritten(folder):
    def optimize(report="a.html", **options):
        gpufit.optimize("translator.yaml", gpu="4050", report=report, **options)

    optimize()
    optimize()
    edited = Path("a.html").read_bytes().replace(b"<h1>", b"<h1>Mine: ")
    Path("a.html").write_bytes(edited)
    with pytest.raises(gpufit.GpufitError, match="did not write"):
        optimize()
    assert Path("a.html").read_bytes() == edited
    optimize(force=True)
    assert b"Mine" not in Path("a.html").read_bytes()
    with pytest.raises(gpufit.GpufitError, match="HTML file"):
        optimize("translator.yaml", force=True)
