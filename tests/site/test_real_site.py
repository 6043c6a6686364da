"""What holds for the site of any history, and that `html/` is the site of the committed one."""

import gzip
import html
import re
import shlex
import subprocess
import urllib.parse
from collections import defaultdict

import pytest
from support import agreement, reading
from support.browser import open_anew, served, visit
from support.projects import ROOT
from support.sites import data_of

from kernelwatch.analysis import derived
from kernelwatch.reporting import markup
from kernelwatch.results import points
from kernelwatch.results.axes import RELEASES
from kernelwatch.site import exports
from kernelwatch.site.links import case_link

PAGES = ["index", "findings", "upgrade", "cases", "reports", "data"]
PAGES += ["spmm", "dtypes", "launches", "allreduce", "machines"]
PRIVATE_WORDS = re.compile(
    r"\bf\d+m\d+\b|\de\+\d+×|\bn\d+k-e\d|`|on a hub|torch_composed|undefined\b(?! symbol)|\[object"
    r"|\b(b?f|i)(16|32|64)\[|\bnarrow,"
)
PROSE = """() => {
    document.querySelectorAll("pre").forEach(command => command.remove());
    return document.body.innerText;
}"""
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}


@pytest.fixture
def committed_root():
    if not (ROOT / ".git").exists():
        pytest.skip("publishing needs a clone")
    return ROOT


@pytest.fixture(params=["committed_root", "frozen_root"])
def root(request):
    """The frozen history is sure to have every kind of finding."""
    return request.getfixturevalue(request.param)


def pages_of(site):
    return [*PAGES, "compatibility"] if site.compatibility.has_trials else PAGES


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).split()


@pytest.fixture
def as_committed(committed_root):
    if git("rev-parse", "--is-shallow-repository") == ["true"]:
        pytest.skip("a shallow clone cannot place the commits")
    if git("status", "--porcelain", "results"):
        pytest.skip("results/ has measurements that are not committed")


@pytest.mark.parametrize("root", ["committed_root"], indirect=True)
@pytest.mark.parametrize(
    ("benchmark", "values"),
    [
        ("spmm.Spmm.track_forward_time", ["uniform-n5k-e40k-w64", "torch_coo"]),
        ("spmm.Spmm.track_forward_time", ["uniform-n5k-e40k-w64", "torch_sparse_tensor"]),
        ("message_passing.Gather.track_time", ["x[index]", "n10k-e100k-w64"]),
        ("dtypes.Matmul.track_time", [256, "float32"]),
        ("allreduce.AllReduce.track_time", [2, "1x1024", "float32"]),
    ],
)
def test_one_machine_can_compare_any_two_releases(site, benchmark, values):
    """Of those that have been published. Further runs can only add to them."""
    wanted = {f"torch-1.{minor}" for minor in (7, 9, 11, 13)}
    wanted |= {f"torch-2.{minor}" for minor in range(17)}
    if "torch_sparse_tensor" in values:
        wanted.remove("torch-2.16")  # which cannot import it
    params = tuple(map(repr, ["cpu", *values]))
    minors_by_fit = defaultdict(set)
    for history in site.histories:
        for name in history.points:
            cell = history.cell(name, benchmark, params)
            if cell and cell.pairing:
                minors_by_fit[cell.pairing.fit].add(".".join(name.split(".")[:2]))
    assert any(minors >= wanted for minors in minors_by_fit.values())


def content(path):
    """Another version of zlib may compress the same text to other bytes."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_the_committed_pages_are_what_the_results_give(as_committed, publish):
    published = publish(ROOT)
    names = [name.removeprefix("html/") for name in git("ls-files", "html")]
    assert {f"{page}.html" for page in PAGES} < set(names)
    assert not [name for name in names if re.search("asv|vendor|jquery|graphs/", name)]
    ours = {str(path.relative_to(published)) for path in published.glob("data/*")}
    ours.remove("data/results.json")  # only its compressed copy is committed
    stale = [
        name
        for name in sorted({*names, *ours})
        if name not in names or content(published / name) != content(ROOT / "html" / name)
    ]
    assert not stale, "Run `asv publish`, and commit html/."
    assert sum((published / name).stat().st_size for name in names) < 14e6


def test_the_manual_says_what_has_been_run(as_committed):
    assert reading.kernelwatch(ROOT, "coverage") in (ROOT / "docs/suites.md").read_text()


def test_every_link_leads_to_a_file_a_case_or_a_finding(published, site):
    cases = {
        (history.machine, history.axis, name)
        for history in site.histories
        for benchmark, params in exports.cells_of(history)
        for name in (
            " ".join([points.suite_of(benchmark), *points.plain(params)]),
            points.case_name(points.suite_of(benchmark), params),
        )
    }
    texts = {f"{name}.html": (published / f"{name}.html").read_text() for name in pages_of(site)}
    findings = {finding.id for finding in site.findings}
    links = {
        (file, html.unescape(link))
        for file, text in texts.items()
        for link in re.findall(r'(?:href|src)="((?!data:|https://)[^"]+)"', text)
    }
    assert any(link.startswith("cases.html#") for _, link in links)
    for file, link in links:
        path, _, state = link.partition("#")
        assert (published / (path or file)).is_file(), link
        if path == "finding.html":
            assert state in findings, link
        elif path == "cases.html" and state:
            asked = dict(urllib.parse.parse_qsl(state))
            assert (asked["machine"], asked.get("axis", RELEASES), asked["case"]) in cases
        elif state and "=" not in state:
            assert f'id="{state}"' in texts[path or file], link


def addresses_of(site):
    """Every page, with one finding and one benchmark."""
    finding = next(one for one in site.findings if one.ratio)
    series = finding.series
    case = case_link(site.history_of(series), series.benchmark, series.params)
    return [*(f"{name}.html" for name in pages_of(site)), f"finding.html#{finding.id}", case]


@pytest.mark.parametrize("from_disk", [True, False])
def test_pages_draw_and_fit_a_phone_in_the_dark(browser, published, site, from_disk):
    with served(published) as served_at:
        base = f"{published.as_uri()}/" if from_disk else served_at
        with visit(browser, base, **PHONE if from_disk else {}) as page:
            for address in addresses_of(site):
                open_anew(page, base + address)
                if page.locator(".plot:visible").count():
                    page.locator(".plot:visible svg .dot").first.wait_for(state="attached")
                assert page.inner_text("h1:visible")
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
                if not address.startswith("machines"):  # it names each for `machines.toml`
                    assert not PRIVATE_WORDS.findall(page.evaluate(PROSE)), address
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (colour == "rgb(255, 255, 255)") != from_disk


@pytest.mark.parametrize("root", ["committed_root"], indirect=True)
def test_screened_times_are_not_called_noisy(browser, published):
    with visit(browser, published.as_uri()) as page:
        open_anew(page, f"{published.as_uri()}/upgrade.html#from=2.5.1&to=2.16.0&device=cpu")
        screened, noisy = (page.locator(f"#{id} li").count() for id in ("screened", "inconclusive"))
        assert screened > noisy
        assert "only checked for a change of 1.3× or more" in page.inner_text(
            "[data-library=torch] span"
        )


def test_the_front_page_loads_little(browser, published):
    loaded = []
    with visit(browser, published.as_uri()) as page:
        page.on("request", lambda request: loaded.append(request.url))
        open_anew(page, f"{published.as_uri()}/index.html")
    paths = [published / url.removeprefix(f"{published.as_uri()}/") for url in loaded]
    assert 50_000 < sum(path.stat().st_size for path in paths) < 2_500_000


def test_no_operator_takes_more_than_its_call(site):
    timed = [step for step in site.steps if step.series.unit == "seconds" and step.operators]
    assert timed
    for step in timed:
        for side, whole in zip(("before", "after"), step.judged.values, strict=True):
            assert sum(getattr(one, side).time for one in step.operators) < 1.2 * whole


def test_a_step_is_listed_everywhere_or_nowhere(browser, root, published, site):
    agreement.assert_one_answer(root, published, site, browser, compared=2)


def test_every_finding_has_a_page_with_its_headline(published, site):
    shards = data_of(published, "finding-shards")
    pages = {shard: data_of(published, f"findings-{shard}") for shard in set(shards.values())}
    assert list(shards) == [finding.id for finding in site.findings]
    for finding in site.findings:
        page = pages[shards[finding.id]][finding.id]
        assert "".join(page["headline"]) == markup.unmarked(finding.headline)


def test_no_rank_is_slower_than_the_slowest(site):
    stored = (point for history in site.histories for point in history.points.values())
    rows = [row for point in stored for row in derived.ranks(point)]
    assert rows and all(max(row.each) <= row.slowest for row in rows)


def test_one_finding_has_one_figure(browser, published, site):
    """On its own page, on its benchmark's, and in the upgrade from one of its ends to the other."""
    told = [one for one in site.findings if one.ratio and one.axis == RELEASES]
    base = published.as_uri()
    with visit(browser, base) as page:
        for one in told[:: len(told) // 5]:
            open_anew(page, f"{base}/finding.html#{one.id}")
            page.locator(".step-name", has_text=one.figure).first.wait_for()
            page.get_by_role("link", name="Every measurement of it").click()
            since = f"{one.figure} than in {one.before.removeprefix('torch-')}"
            page.locator(".step", has_text=since).wait_for()
            assert shlex.split(page.inner_text("#command"))[2:4] == [one.before, one.after]
            ends = f"from={one.before}&to={one.after}&machine={one.series.machine}"
            open_anew(page, f"{base}/upgrade.html#{ends}")
            page.locator("details").evaluate_all("folds => folds.forEach(one => one.open = true)")
            page.locator(".measurements td", has_text=one.figure).first.wait_for()


def test_pyg_with_torch_sparse_makes_no_step_against_pyg_without(site):
    def helped(step):
        return {"torch_sparse" in s.cell.reading.provenance for s in (step.before, step.after)}

    of_pyg = [step for step in site.steps if "'pyg_edge_index'" in step.series.params]
    assert of_pyg and all(len(helped(step)) == 1 for step in of_pyg)


@pytest.mark.parametrize("root", ["committed_root"], indirect=True)
def test_the_explorer_is_one_click_away_offline_and_names_releases(browser, published):
    if not (published / "vendor").exists():
        pytest.fail("Run `kernelwatch explorer` first.")
    with served(published) as base, visit(browser, base) as page:
        page.goto(f"{base}index.html")
        page.locator("nav summary").click()
        page.get_by_role("link", name="asv's explorer").click()
        page.locator(".benchmark-plot canvas").first.wait_for()
        page.get_by_role("link", name="Regressions").click()
        page.locator("#regressions-body td", has_text="torch-").first.wait_for(state="attached")
        page.goto(f"{base}index.html#reports.Report.track_time?commits=torch-1.9.0-torch-1.11.0")
        page.locator("#main-graph canvas").first.wait_for()
        assert page.evaluate("'torch-1.9.0-torch-1.11.0'.match(TWO_POINTS)[2]") == "torch-1.11.0"
        assert page.evaluate("'torch-1.9.0'.match(TWO_POINTS)") is None
