"""Tests of the MLflow UI in a fresh Chromium profile."""

import re
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import expect

import sweep


def test_ui_link_opens_leaderboard_of_moved_workspace_on_loopback(
    copied_workspace, create_workspace, free_port, browser
):
    copied_workspace.run_command("resume", "--epochs", 2, "--trial", copied_workspace.get_status()["trials"][-1]["id"])
    copied_workspace = create_workspace(copied_workspace.path)
    server = copied_workspace.start_command("ui", "--port", free_port, stderr=subprocess.DEVNULL)
    link = next(line for line in server.stdout if line.startswith("http")).strip()
    trials = copied_workspace.get_status()["trials"]

    def fetch_samples_image():
        with suppress(OSError):
            url = f"http://127.0.0.1:{free_port}/get-artifact?path=samples.png&run_uuid={trials[0]['run_id']}"
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()

    expected_image = Path(trials[0]["checkpoint"]).with_name("samples.png").read_bytes()
    assert copied_workspace.wait_until(fetch_samples_image, interval_seconds=0.3) == expected_image
    connections = [entry for process in copied_workspace.list_processes() for entry in process.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}

    page = browser.new_page(viewport={"width": 2400, "height": 900})
    page.goto(link)
    runs = page.get_by_role("link", name=re.compile(r"^trial-\d+$"))

    def assert_leaderboard():
        expect(runs).to_have_count(len(trials), timeout=60_000)
        runs_in_display_order = sorted(runs.all(), key=lambda run: run.bounding_box()["y"])
        assert [run.inner_text() for run in runs_in_display_order] == [f"trial-{trial['id']}" for trial in trials]
        headings = " ".join(page.get_by_role("columnheader").all_inner_texts()).split()
        assert {"rank", "best_val_neg_elbo", "beta", "z_dim", "hidden", "lr", "winner"} <= set(headings)

    last_run = page.get_by_role("link", name=f"trial-{trials[-1]['id']}", exact=True)
    assert_leaderboard()
    last_run.click()
    expect(page.get_by_role("tab", name="Model metrics")).to_be_visible(timeout=60_000)
    for navigate in (page.go_back, page.reload):
        navigate()
        assert_leaderboard()

    last_run.click()
    page.locator('a[href*="/runs/"]', has_text="tiny").click()  # the parent run
    best_trial_link = page.get_by_role("link", name=f"trial {trials[0]['id']}")
    assert best_trial_link.get_attribute("href").endswith(f"/runs/{trials[0]['run_id']}")
    expect(page.get_by_role("tab", name="Model metrics")).to_be_visible()  # the GenAI view has none
    copied_workspace.kill_processes()


def test_ui_rejects_busy_explicit_port_and_skips_busy_default_port(copied_workspace, monkeypatch, free_port):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        busy_port = other_server.getsockname()[1]
        result = copied_workspace.run_command("ui", "--port", busy_port, exit_code=2)
        assert "in use" in result.stderr and not result.stdout
        monkeypatch.setattr("sweep.tracking.ui_server._DEFAULT_PORTS", [busy_port, free_port])
        assert f":{free_port}/" in sweep.open_sweep().ui_server().link
