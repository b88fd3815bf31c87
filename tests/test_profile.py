"""The profiler, Braze's steps in torch.profiler, and the HTML report."""

import collections
import html.parser
import itertools
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import braze
from braze import _metrics, _profile
from support import assert_close, default_device

pytestmark = pytest.mark.usefixtures("short_profiles")


@torch.library.custom_op("profile_test::negate", mutates_args=())
def negate(x: torch.Tensor) -> torch.Tensor:
    return -x


negate.register_fake(torch.empty_like)


def network(x, weight, table, rows):
    hidden = torch.tanh(x @ weight)
    return negate(hidden).softmax(-1), table[rows] * 2


@pytest.fixture
def inputs():
    return torch.randn(256, 512), torch.randn(512, 384), torch.randn(5000, 64), torch.arange(7)


def step_with(profile, operator):
    (step,) = [step for step in profile.steps if any(f".{operator}." in name for name in step.operators)]
    return step


def test_steps_have_operators_work_and_ceilings(inputs):
    compiled = torch.compile(network, backend="braze")
    profile = braze.profile(compiled, *inputs)
    product, gather = step_with(profile, "mm"), step_with(profile, "index")
    assert product.kind == "matmul" and f"{__file__}:{network.__code__.co_firstlineno + 1}" in product.sources
    fused = default_device().type == "cpu"
    assert (step_with(profile, "tanh") is product) == fused
    assert product.flops == 2 * 256 * 512 * 384 + fused * 256 * 384
    assert product.bytes == 4 * (256 * 512 + 512 * 384 + 256 * 384)
    assert product.gflops == pytest.approx(product.flops / product.seconds / 1e9)
    assert product.ceiling_gflops > 0 and product.ceiling_gbps > 0 and product.efficiency > 0
    # Only the rows that it picks count.
    assert gather.operators == ["aten.index.Tensor", "aten.mul.Tensor"]
    assert gather.bytes == 7 * 8 + 2 * 7 * 64 * 4
    assert step_with(profile, "negate").kind == "extern"
    assert all(step.seconds > 0 and step.runs == 1 for step in profile.steps)
    assert "matmul [256, 512] [512, 384]: mm" in str(profile)
    assert_close(compiled(*inputs), network(*inputs), 1e-3)


@pytest.mark.cpu_only
def test_winograd_tiles_count_the_multiplications_that_they_do():
    compiled = torch.compile(lambda image, filters: functional.conv2d(image, filters), backend="braze")
    steps = braze.profile(compiled, torch.randn(1, 32, 10, 10), torch.randn(48, 32, 3, 3)).steps
    tiles = 4 * 4
    assert [x.flops for x in steps if x.kind == "convolution"] == [2 * 16 * tiles * 32 * 48]


def test_routines_count_their_operations_at_the_sizes_of_the_call():
    def fn(image, filters, query):
        return functional.conv2d(image, filters), functional.scaled_dot_product_attention(query, query, query)

    compiled = torch.compile(fn, backend="braze")
    filters, query = torch.randn(16, 8, 3, 3), torch.randn(2, 4, 96, 32)
    image = torch.randn(2, 8, 12, 12)
    torch._dynamo.mark_dynamic(image, 0)
    compiled(image, filters, query)
    flops = {
        x.kind: x.flops for x in braze.profile(compiled, torch.randn(5, 8, 12, 12), filters, query).steps
    }
    assert flops["convolution"] == 2 * 5 * 16 * 10 * 10 * 8 * 9
    assert flops["attention"] == 4 * 2 * 4 * 96 * 96 * 32


def test_training_step_and_misuse():
    compiled = torch.compile(nn.Linear(8, 8), backend="braze")
    profile = braze.profile(lambda: compiled(torch.ones(2, 8)).sum().backward())
    assert {step.graph.endswith("backward") for step in profile.steps} == {False, True}
    with pytest.raises(ValueError, match="ran no compiled code"):
        braze.profile(torch.ones, 3)
    with pytest.raises(RuntimeError, match="already being taken"):
        braze.profile(lambda: (_profile._native.profile_start(), _profile._native.profile_stop(False)))


def test_torch_profiler_shows_each_step(inputs):
    compiled = torch.compile(network, backend="braze")
    expected = compiled(*inputs)
    with torch.profiler.profile() as recording:
        assert_close(compiled(*inputs), expected)
    steps = [
        event for event in recording.events() if event.name.startswith("braze::") and event.cpu_time_total
    ]
    assert len(steps) == braze.metrics()[-1].kernels + 1
    assert any(event.name.startswith("braze::matmul: mm") for event in steps)
    (extern,) = [event for event in steps if event.name == "braze::extern: negate"]
    assert any("neg" in child.name for child in extern.cpu_children)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = collections.Counter(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, name, attributes):
        self.tags[name] += 1
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.cpu_only
def test_no_two_buffers_of_the_reports_memory_plan_overlap(tmp_path):
    torch.compile(lambda x: x[x > 0].cumsum(0) * 2, backend="braze", fullgraph=True)(torch.randn(24))
    braze.report(tmp_path / "report.html")
    plan = (tmp_path / "report.html").read_text().rpartition("Memory plan")[2]
    assert 'class="late"></i>' in plan
    found = re.findall(r'<rect x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"', plan)
    # Heights are rounded to hundredths.
    for (x, y, width, height), (u, v, across, up) in itertools.combinations(
        [tuple(map(float, box)) for box in found], 2
    ):
        assert min(x + width, u + across) <= max(x, u) or min(y + height, v + up) < max(y, v) + 0.02


def test_report(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(_profile, "latest", [])
    earlier = len(braze.metrics())
    everything = _metrics.metrics
    monkeypatch.setattr(_metrics, "metrics", lambda: everything()[earlier:])
    braze.report(tmp_path / "empty.html")
    assert "compiled no graph" in Page(tmp_path / "empty.html").text

    line = "if x.sum() > 0:  # </code></pre><script>alert('é')</script>"
    source = tmp_path / '"><img src=x onerror=alert(1)>.py'
    source.write_text(
        f"def model(x, *rest):\n    {line}\n        return network(x, *rest)\n", encoding="utf-8"
    )
    names = {"network": network, "__name__": "hostile"}
    exec(compile(source.read_text(encoding="utf-8"), str(source), "exec"), names)
    compiled = torch.compile(names["model"], backend="braze")
    compiled(inputs[0].abs(), *inputs[1:])
    braze.profile(compiled, inputs[0].abs()[:100], *inputs[1:])
    braze.report(tmp_path / "report.html")

    page = Page(tmp_path / "report.html")
    for text in (
        line,
        f"{source}:2",
        "size mismatch",
        "profile_test.negate",
        "kernel_0(",
        "GFLOP/s",
        "c_compiler",
    ):
        assert text in page.text
    assert page.tags["rect"] and not (page.tags["script"] or page.tags["img"] or page.tags["link"])
    assert all(value.startswith("#") for key, value in page.attributes if key in ("href", "src"))
