"""Tests of the HTML report and the comparison page, opened in Chromium."""

import csv
import io
import re
import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from simulation import fake_vae_epoch, simulate_sweep

from sweep import compare_sweeps
from sweep.cli.leaderboard import print_leaderboard
from sweep.ray_tune.capacity import Capacity
from sweep.results.report.optuna_charts import create_hyperparameter_charts
from sweep.results.report.page import write_report
from sweep.results.status import format_trials_csv
from sweep.search.leaderboard import Leaderboard
from sweep.store.trial import Trial
from sweep.worker.job import TrialReport
from sweep.workflows import resume
from vae.config.modality_defaults import BASE_SPACE
from vae.training.epoch import Epoch

INJECTION_TEXT = "</script><img src=x onerror=document.title='run'><a href='x'>{{ 7 * 7 }}"
BOX_DIMENSIONS = (("x", "width"), ("y", "height"))
NETWORK_SOURCE = (
    "from torch.nn import *\ndef net(shape, z_dim, word):\n"
    "    return Sequential(Flatten(), Linear(784, 2 * z_dim)), Sequential(Linear(z_dim, 784), Unflatten(1, shape))"
)


@pytest.fixture
def open_page(browser):
    """A function that opens a page, and asserts that it renders all charts and fits, with no requests or log output."""

    def open_page(sweep, width=1280, file=None, **device):
        page, unexpected_events = browser.new_page(viewport={"width": width, "height": 900}, **device), []
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.on("pageerror", unexpected_events.append)
        page.on("request", lambda request: request.is_navigation_request() or unexpected_events.append(request.url))
        page.goto((file or write_report(sweep)).as_uri())
        assert page.locator(".chart").count() == page.locator(".chart.js-plotly-plot").count()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert unexpected_events == []
        return page

    return open_page


def get_marker_traces(page, selector):
    """Return the marker traces of the charts that match `selector`, each with its chart's rendered axis ranges."""
    return page.locator(selector).evaluate_all(
        """charts => charts.flatMap(chart => chart.data.filter(trace => trace.mode === "markers").map(trace => (
            {...trace, x_range: chart._fullLayout.xaxis.range, y_range: chart._fullLayout.yaxis.range})))"""
    )


def do_boxes_overlap(first, second):
    return all(
        a[axis] < b[axis] + b[side] for a, b in ((first, second), (second, first)) for axis, side in BOX_DIMENSIONS
    )


def get_section_ids(page):
    return page.eval_on_selector_all("section[id]", "all => all.map(section => section.id)")


@pytest.mark.parametrize(("objective", "width"), [("elbo", 1280), ("frontier", 360)])
def test_finished_report_starts_with_best_trial_and_has_sortable_table(create_dispatcher, open_page, objective, width):
    dispatcher = create_dispatcher(space=BASE_SPACE, objective=objective)
    trials = simulate_sweep(dispatcher, fake_vae_epoch)
    page = open_page(dispatcher.sweep, width)
    assert get_section_ids(page) == ["summary", "frontier", "curves", "hyperparameters", "trials", "recommendations"]
    assert page.inner_text("#summary h2").endswith(f"trial {Leaderboard(dispatcher.sweep, trials).best.id}")
    assert f"saved {24 * 27 - sum(trial.search_epoch_count for trial in trials)} of 648 epochs" in page.inner_text(
        "#curves"
    )
    for descending in (False, True):
        page.click("th:has-text('z_dim')")
        column = list(map(int, page.locator("tbody td:nth-child(4)").all_inner_texts()))
        assert column == sorted((trial.params["z_dim"] for trial in trials), reverse=descending)


def test_report_renders_empty_running_and_single_trial_sweeps(create_dispatcher, open_page):
    dispatcher = create_dispatcher(space=BASE_SPACE)
    with dispatcher.sweep.lock():
        assert "No trial has a model yet" in open_page(dispatcher.sweep).inner_text("body")
        simulate_sweep(dispatcher, fake_vae_epoch, max_report_count=3)
        assert "Best so far" in open_page(dispatcher.sweep).inner_text("#summary")
    single_trial = create_dispatcher(name="single", epochs=1, space={}, confirm={"seeds": 2})
    simulate_sweep(single_trial, fake_vae_epoch)
    assert get_section_ids(open_page(single_trial.sweep)) == [
        "summary",
        "confirmation",
        "curves",
        "trials",
        "recommendations",
    ]


def test_report_of_1000_trials_is_under_15_megabytes(create_dispatcher, open_page):
    dispatcher = create_dispatcher(space=BASE_SPACE, trials=1000, asha=False)
    points = [
        {"beta": 0.25 + n / 300, "z_dim": 2 << n % 6, "hidden": 128, "lr": 5e-4 * (1 + n % 19)} for n in range(1000)
    ]
    trials = [
        Trial(number, dispatcher.plan.resolve_params(point), "completed", 27) for number, point in enumerate(points, 1)
    ]
    for trial in trials:
        trial.epochs = [fake_vae_epoch(trial, epoch).epochs[0] for epoch in range(1, 28)]
    dispatcher.sweep.database.save_trials(*trials)
    page = open_page(dispatcher.sweep)
    assert page.locator("tbody tr").count() == 1000
    assert dispatcher.sweep.report_path.stat().st_size < 15e6
    assert "The parallel coordinate plot shows 200 of them" in page.inner_text("#hyperparameters")


def test_user_strings_are_escaped_in_html_and_csv(create_dispatcher, open_page, tmp_path):
    (tmp_path / "my.py").write_text(NETWORK_SOURCE)
    space = {"network": {"my:net": {"word": [INJECTION_TEXT, "=1+1"]}, "mlp": None}, "z_dim": [4, 8, 16, 32]}
    dispatcher = create_dispatcher(name="<img src=x>", space=space, code=str(tmp_path))
    simulate_sweep(
        dispatcher,
        lambda job, epoch: (
            TrialReport([], "failed", f"@{INJECTION_TEXT}") if job.trial_id == "2" else fake_vae_epoch(job, epoch)
        ),
    )
    page = open_page(dispatcher.sweep)
    assert page.title() == "<img src=x>: sweep report" and INJECTION_TEXT in page.inner_text("table")
    assert page.locator("a:not(.modebar-btn), img").count() == 0
    rows = list(csv.DictReader(io.StringIO(format_trials_csv(dispatcher.sweep))))
    assert {row["word"] for row in rows} == {INJECTION_TEXT, "'=1+1", ""} and {row["error"] for row in rows} == {
        "",
        f"'@{INJECTION_TEXT}",
    }


def test_two_custom_networks_can_share_keyword(create_dispatcher, tmp_path):
    (tmp_path / "my.py").write_text(NETWORK_SOURCE + "\nother = net")
    trials = simulate_sweep(
        create_dispatcher(space={"network": ["my:net", "my:other"], "word": "same"}, code=str(tmp_path)), fake_vae_epoch
    )
    assert {(trial.params["network"], trial.params["word"]) for trial in trials} == {
        ("my:net", "same"),
        ("my:other", "same"),
    }


def test_hyperparameter_charts_compare_one_epoch_and_rank_importance(create_dispatcher):
    def fake_epoch_depending_on_z_dim(job, epoch):
        return TrialReport(
            [
                Epoch(
                    {"val_neg_elbo": 1000 / epoch - job.params["z_dim"] + int(job.trial_id) / 999},
                    0,
                    "cpu",
                    "float32",
                    1,
                )
            ]
        )

    dispatcher = create_dispatcher(space=BASE_SPACE, trials=40, search="random")
    charts = create_hyperparameter_charts(
        dispatcher.plan.spec, simulate_sweep(dispatcher, fake_epoch_depending_on_z_dim), dispatcher.plan.asha.rungs
    )
    assert (charts.epoch, charts.trial_count) == (1, 40)
    assert all(900 < score < 1000 for chart in charts.slices for score in chart["data"][0]["y"])
    assert charts.importance["data"][0]["y"][-1] == "z_dim"


def test_report_errors_and_counts_match_status_and_header_has_date(create_dispatcher, open_page, capsys):
    def fake_epoch_with_failures(job, epoch):
        errors = {"2": "RuntimeError: a", "4": "RuntimeError: a", "3": "ValueError: b", "5": "ValueError: b"}
        return TrialReport([], "failed", errors[job.trial_id]) if job.trial_id in errors else fake_vae_epoch(job, epoch)

    dispatcher = create_dispatcher(space=BASE_SPACE)
    simulate_sweep(dispatcher, fake_epoch_with_failures, max_report_count=12)
    page = open_page(dispatcher.sweep)
    print_leaderboard(dispatcher.sweep)
    status, error_lines = capsys.readouterr().out, page.locator("#errors li").all_inner_texts()
    assert error_lines == ["Trial 2, 4 failed: RuntimeError: a", "Trial 3, 5 failed: ValueError: b"]
    assert all(line in status for line in error_lines)
    header = page.inner_text("header")
    assert status.splitlines()[0].partition(": ")[2] in header and page.inner_text("h1 .badge") == "unfinished"
    assert re.search(r"Written 20\d\d-\d\d-\d\d \d\d:\d\d", header)


def test_gallery_shows_every_beta_with_differing_settings_and_working_commands(run_tiny_sweep, open_page, run_command):
    results = run_tiny_sweep(
        objective="frontier", trials=9, space={"hidden": 8, "beta": [0.25 * 1.5**n for n in range(9)]}
    )
    results.resume(2)
    page = open_page(results.read_sweep(), 360)
    figures = page.locator(".gallery figure").all()
    assert len(figures) == 9 and "z_dim" not in page.inner_text(".gallery")
    assert page.locator(".gallery b:has-text('★')").inner_text() == f"trial {results.status()['best']} ★"
    for figure in figures[::4]:
        trial = figure.inner_text().split()[1]
        beta = results.trials().beta[trial]
        assert f"beta {beta:.3g}" in figure.inner_text()
        run_command("generate", *shlex.split(figure.locator("code").inner_text())[3:])
        run_command("generate", "--beta", beta, "--out", "by-beta.png")
        assert Path("samples.png").read_bytes() == Path("by-beta.png").read_bytes()
    assert "2+2" in page.inner_text("tbody") and "resumed" in page.inner_text("#curves")
    labels = [label.bounding_box() for label in page.locator("#frontier .annotation:visible").all()]
    assert not any(do_boxes_overlap(*pair) for pair in combinations(labels, 2))
    assert len(labels) > 1


def test_dark_mobile_report_shows_all_markers_scrolls_on_swipe_and_saves_png(create_dispatcher, open_page):
    dispatcher = create_dispatcher(space=BASE_SPACE)
    trials = simulate_sweep(dispatcher, fake_vae_epoch)
    page = open_page(dispatcher.sweep, 360, color_scheme="dark", has_touch=True)
    chart, score = page.locator("#curves .chart"), page.locator("tbody td:nth-child(2)").first.bounding_box()
    low, high = chart.evaluate("chart => chart.layout.yaxis.range")
    ends = [y for trace in chart.evaluate("chart => chart.data") if trace["mode"] == "markers" for y in trace["y"]]
    assert len(ends) == len(trials) and low <= min(ends) <= max(ends) <= high and score["x"] + score["width"] < 360
    assert chart.evaluate("chart => chart._fullLayout.paper_bgcolor") == "#1a2029"
    lines = page.locator(".chart.wide").evaluate("chart => chart.data.map(trace => trace.line.color)")
    assert (lines[0], lines[-1]) == ("rgb(146, 155, 168)", "rgb(224, 123, 26)")  # the worst is gray, the best on top

    chart.scroll_into_view_if_needed()
    box, before = chart.bounding_box(), page.evaluate("scrollY")
    touch = page.context.new_cdp_session(page)
    for event_type, shift in (
        ("touchStart", 0),
        *(("touchMove", step) for step in range(20, 121, 20)),
        ("touchEnd", None),
    ):
        points = [] if shift is None else [{"x": 200, "y": box["y"] + box["height"] / 2 + shift}]
        touch.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    page.wait_for_function("before => scrollY < before", arg=before)
    assert chart.evaluate("chart => chart.layout.yaxis.range") == [low, high]

    with page.expect_download() as download:
        chart.get_by_label("Save as PNG").dispatch_event("click")
    assert download.value.suggested_filename == f"{dispatcher.sweep.name}-each-trial-s-score-by-epoch.png"
    assert Image.open(download.value.path()).width == 2700


def test_comparison_page_shares_chart_only_for_comparable_metrics(run_tiny_sweep, open_page):
    (
        run_tiny_sweep(name="<b>one"),
        run_tiny_sweep(name="wider", space={"hidden": 16}),
        run_tiny_sweep(name="other", space={"likelihood": "gaussian"}),
    )
    for second, chart_count in (("wider", 1), ("other", 2)):
        page = open_page(None, 360, file=compare_sweeps("<b>one", second)[1].resolve())
        assert (page.locator(".chart").count(), page.locator("img").count()) == (chart_count, 4)
        assert page.inner_text("h1") == f"<b>one and {second}"
        assert ("not comparable" in page.inner_text("header")) == (chart_count == 2)


def test_group_charts_plot_metrics_by_beta_with_seed_spread(run_tiny_sweep, digits, open_page):
    np.savez("labeled.npz", images=digits.train[:300, :, 2::3, 2::3], labels=digits.labels["train"][:300])
    spec_keys = {"objective": "frontier", "metrics": ["probe"], "seeds": 3, "space": {"hidden": 8, "beta": [0.5, 4]}}
    results = run_tiny_sweep(data="labeled.npz", **spec_keys)
    charts = open_page(results.read_sweep(), 390).locator("#groups .js-plotly-plot")
    seeds, means = charts.first.evaluate("chart => chart.data")
    by_beta = sorted(results.status()["trials"], key=lambda trial: trial["params"]["beta"])
    values = np.array([[metrics["val_probe"] for metrics in trial["by_seed"]] for trial in by_beta])
    assert charts.count() == 3 and means["x"] == [0.5, 4] and seeds["y"] == values.ravel().tolist()
    np.testing.assert_allclose([means["y"], means["error_y"]["array"]], [values.mean(1), values.std(1, ddof=1)])


def test_charts_clamp_outliers_and_report_excluded_trials(create_dispatcher, open_page):
    dispatcher = create_dispatcher(space=BASE_SPACE, trials=25, epochs=1, asha=False)
    trials = []
    for number in range(1, 26):
        point = {"beta": 1 + number / 20, "z_dim": 16, "hidden": 128, "lr": 1e-3}
        trial = Trial(number, dispatcher.plan.resolve_params(point), "diverged" if number == 25 else "completed", 1)
        recon, kl = 100 + number + 900 * (number in (22, 23)), 10 + number / 10 + 900 * (number == 24)
        metrics = {"val_neg_elbo": recon + kl, "val_recon": recon, "val_kl": kl, "active_units": 16}
        trial.epochs = [Epoch(metrics, 0, "cpu", "float32", 1, [kl / 300] * 300)]
        trials.append(trial)
    dispatcher.sweep.database.save_trials(*trials)
    page = open_page(dispatcher.sweep)

    slices = get_marker_traces(page, "#hyperparameters .slices .chart")
    assert [sum(trace["y_range"][0] <= y <= trace["y_range"][1] for y in trace["y"]) for trace in slices] == [24] * 4
    for trace in slices:
        points = zip(trace["customdata"], trace["marker"]["symbol"], strict=True)
        assert sorted(score for (_, score), symbol in points if symbol == "triangle-up") == [1034.2, 1035.3, 1036.4]
    frontier = get_marker_traces(page, "#frontier .chart")[0]
    assert len(frontier["x"]) == 24
    assert max(frontier["x"]) == frontier["x_range"][1] and max(frontier["y"]) == frontier["y_range"][1]
    assert frontier["marker"]["symbol"][-3:] == ["triangle-up", "triangle-up", "triangle-right"]
    assert "A triangle" in page.inner_text("#frontier") and "A triangle" in page.inner_text("#hyperparameters")
    assert "the 24 valid trials that reached that epoch. 1 more diverged or failed later" in page.inner_text(
        "#hyperparameters"
    )
    parallel = page.locator(".chart.wide")
    assert parallel.get_by_text("1.04e+03").bounding_box()["x"] >= parallel.bounding_box()["x"]
    assert "top 256 of 300 latents" in page.inner_text("#summary")


@pytest.mark.parametrize("becomes_best", [False, True])
def test_resumed_trial_keeps_stop_marker_and_sorts_by_total_epochs(create_dispatcher, open_page, becomes_best):
    dispatcher = create_dispatcher(space={"lr": BASE_SPACE["lr"]}, trials=6)
    stopped = [trial for trial in simulate_sweep(dispatcher, fake_vae_epoch) if trial.state == "stopped"]
    resumed = max(stopped, key=lambda trial: trial.search_epoch_count)
    resumed.epochs += [fake_vae_epoch(resumed, epoch).epochs[0] for epoch in range(resumed.search_epoch_count + 1, 29)]
    resumed.epochs[-1].metrics["val_neg_elbo"] -= 50 * becomes_best
    dispatcher.sweep.database.save_trials(resumed)
    page = open_page(dispatcher.sweep, 360, has_touch=True)

    epochs_by_name = {trace["name"]: trace["x"] for trace in get_marker_traces(page, "#curves .chart")}
    assert sorted(epochs_by_name["stopped by ASHA"]) == sorted(trial.search_epoch_count for trial in stopped)
    assert epochs_by_name["resumed"] == [28]
    assert epochs_by_name.get(f"best: trial {resumed.id}") == ([28] if becomes_best else None)
    assert page.locator("#curves .xtick").all_text_contents() == ["1", "3", "9", "27"]  # 28 would overlap 27
    page.click("th:has-text('epochs')")
    last_cells = page.locator("tbody td:nth-child(4)").all_inner_texts()[-2:]
    assert last_cells == ["27", f"{resumed.search_epoch_count}+{28 - resumed.search_epoch_count}"]


def test_chart_buttons_do_not_overlap_legend_or_data_on_mobile(create_dispatcher, open_page):
    dispatcher = create_dispatcher(space={"lr": BASE_SPACE["lr"]}, trials=4, confirm={"top": 2, "seeds": 2})
    simulate_sweep(dispatcher, fake_vae_epoch)
    page = open_page(dispatcher.sweep, 360, has_touch=True, is_mobile=True)
    assert page.locator(".legend").count() == 3
    for chart in page.locator(".chart").all():
        buttons = chart.locator(".modebar").bounding_box()
        assert not any(
            do_boxes_overlap(buttons, part.bounding_box()) for part in chart.locator(".legend, .nsewdrag").all()
        )


def test_sweep_is_marked_running_during_resume_but_not_after_interrupt(
    run_tiny_sweep, open_page, run_command, monkeypatch
):
    results, run_job = run_tiny_sweep(), resume.run_job
    report_path = results.folder / "report.html"

    def inspect_and_interrupt(job, device):
        yield from run_job(job, device)
        assert '<span class="badge">running' in report_path.read_text()
        page = open_page(None, file=results.report())
        assert page.inner_text("h1 .badge") == "running when this was written"
        assert page.inner_text("#summary h2").startswith("Best so far") and "recommendations" not in get_section_ids(
            page
        )
        assert "It is running" in run_command("status").stdout
        assert "tiny is not finished." in compare_sweeps("tiny", "tiny")[0].notes
        raise KeyboardInterrupt

    monkeypatch.setattr(resume, "run_job", inspect_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        results.resume(1)
    html = report_path.read_text()
    assert '<span class="badge">' not in html and ">2+1<" in html
    assert "It is running" not in run_command("status").stdout


def test_table_pages_show_full_escaped_name_of_every_column(run_tiny_sweep, open_page):
    rng = np.random.default_rng(0)
    table = {f"customer_satisfaction_survey_question_{index}": rng.normal(size=120) for index in range(27)}
    table |= {
        "都道府県": rng.choice(["東京都", "大阪府"], 120),
        INJECTION_TEXT: rng.choice([INJECTION_TEXT, '"a'], 120),
    }
    pd.DataFrame(table).to_parquet("survey.parquet")
    results = run_tiny_sweep(data="survey.parquet", trials=1, epochs=1)
    titles = [f"{number}. {name}" for number, name in enumerate(table, start=1)]

    page = open_page(None, 360, file=results.folder / "report.html")
    assert page.locator(".histograms figcaption").all_inner_texts() == titles
    assert page.locator(".histograms figcaption").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    assert "All 29 columns" in page.inner_text("#columns")
    assert {"東京都", "大阪府", INJECTION_TEXT} < set(page.locator(".bin-labels small").all_inner_texts())
    matrix = page.locator("#columns .chart").first
    matrix.evaluate("chart => Plotly.Fx.hover(chart, {xval: 28, yval: 27})")
    assert "".join(titles[-2:]) in matrix.locator(".hovertext").text_content()
    assert page.title() == "tiny: sweep report" and page.locator("a:not(.modebar-btn)").count() == 0

    comparison = open_page(None, 360, file=compare_sweeps("tiny", "tiny")[1].resolve())
    assert comparison.locator(".histograms figcaption").all_inner_texts() == titles * 2

    # Version 0.2.0 stored the image without an embedded summary.
    Image.new("RGB", (1120, 1018)).save(results.folder / "trials/1/samples.png")
    assert re.search('alt="Samples"><figcaption>[^<]*at most 16 columns', results.report().read_text())


def test_report_is_marked_running_while_finished_sweep_is_extended(run_tiny_sweep, monkeypatch):
    report_path, run_trials = run_tiny_sweep().report(), Capacity.run_trials

    def check_then_train(capacity, dispatcher):
        assert '<span class="badge">running' in report_path.read_text()
        run_trials(capacity, dispatcher)

    monkeypatch.setattr(Capacity, "run_trials", check_then_train)
    assert (
        len(run_tiny_sweep("trials=3").trials()) == 3 and '<span class="badge">running' not in report_path.read_text()
    )
