"""What people do in the console, in headless Chromium.

usage: scenarios.py SCENARIO URL, in a project's folder. The Rust tests set the stage.
"""

import fcntl
import json
import re
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import expect, sync_playwright

TOKEN = "token-that-may-act"
VIEWER_TOKEN = "token-that-may-look"
MARKUP = "<img src=x onerror=alert(1)>年报"
PATIENCE_MS = 45_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def log_in(page, token=TOKEN):
    page.goto(f"/login?token={token}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def click(scope, role, name):
    scope.get_by_role(role, name=name, exact=True).click()


def step(page, path):
    return page.locator(".face").filter(has=page.get_by_text(path, exact=True))


def mend_a_failure(page):
    page.goto("/submit")
    for token in ["a guess", TOKEN]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        if token != TOKEN:
            expect(page.get_by_role("alert")).to_contain_text("not one of")

    with Path("gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        page.get_by_label("Map").select_option("nightly")
        page.get_by_label("Value of branch").fill("1..3")
        page.get_by_label("Event id").fill("night-1")
        click(page, "button", "Submit the event")
        expect(step(page, "read")).to_contain_text("Running0/3")
        click(page, "link", "Logs")
        page.get_by_label("Step or task").fill("read[2]")
        page.keyboard.press("Enter")
        expect(page.get_by_role("log")).to_have_text("reading")
    expect(page.get_by_role("log")).to_contain_text("opening")

    click(page, "link", "Overview")
    urgent = page.locator("section", has_text="Needs a person")
    expect(urgent).to_contain_text("Held")
    click(urgent, "link", "night-1")
    expect(step(page, "read")).to_contain_text("Held2/3, 1 failed")
    click(page, "link", "Read the log")
    expect(page.get_by_role("log")).to_contain_text("cat: arrived: No such file")

    # By keyboard alone.
    Path("arrived").touch()
    page.get_by_role("button", name="Retry read[2]").press("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("the file has come")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("night-1Completed")

    click(page, "link", "Graph")
    click(page, "button", "Steps of ledger")
    expect(step(page, "post")).to_contain_text("Completed")
    step(page, "ledger").press("Enter")
    click(page, "button", "Restart from here")
    preview = page.get_by_label("What will run").get_by_role("listitem")
    expect(preview).to_have_text([re.compile("^ledger")])

    # The first answer is lost, and the second press must not restart it again.
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/commands", lose_the_answer, times=1)
    dialog = page.get_by_role("dialog")
    click(dialog, "button", "Restart")
    expect(dialog).to_contain_text("may be stored")
    click(dialog, "button", "Restart")
    expect(dialog).to_be_hidden()
    expect(page.get_by_text("Execution 2")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("night-1Completed")

    click(page, "link", "Timeline")
    expect(page.get_by_label("on the critical path")).to_have_count(3)
    click(page, "link", "Attempts")
    click(page, "checkbox", "Only those that did not complete")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r"^Failedread\[2\]")])
    click(page, "link", "Audit trail")
    expect(page.locator("tbody tr").last).to_contain_text("the file has come")

    click(page, "button", "Log out")
    page.goto("/events/night-1")
    expect(page.get_by_label("Token")).to_be_visible()


def write_rows_again(page):
    log_in(page)
    page.goto("/events/e")
    step(page, "a").press("Enter")
    click(page, "button", "Restart from here")
    dialog = page.get_by_role("dialog")
    refusal = dialog.get_by_text("a has committed 6 rows")
    expect(refusal).to_have_count(1)
    click(dialog, "button", "Restart")
    expect(refusal).to_have_count(2)

    click(dialog, "checkbox", "Write committed rows again")
    expect(page.get_by_label("What will run")).to_contain_text("writes 6 rows again")
    click(dialog, "button", "Restart")
    expect(page.get_by_text("Execution 2")).to_be_visible()

    # The leave holds for one restart.
    expect(page.get_by_role("heading", level=1)).to_have_text("eCompleted")
    click(page, "button", "Restart from here")
    expect(dialog.get_by_role("checkbox", name="Write committed")).not_to_be_checked()


def see_markup_as_text(page):
    log_in(page)
    name = quote(MARKUP, safe="")
    event = f"/events/{name}"
    page.set_viewport_size({"width": 360, "height": 740})
    for path, place in [
        ("/", ".urgent .remark"),
        (f"/events?q={name}", "tbody"),
        (f"{event}?step=say", ".face"),
        (f"{event}?tab=logs", ".log"),
        (f"{event}?tab=values", "dd"),
        (f"{event}?tab=timeline", ".timeline"),
        (f"{event}?tab=attempts", "tbody"),
        (f"{event}?tab=audit", "tbody"),
        (f"/events/no{name}", ".empty"),
        ("/maps", "tbody"),
        (f"/maps/{name}", "dd"),
        (f"/submit?map={name}", ".face"),
        (f"/editor?map={name}", ".face"),
        ("/schedules", "tbody"),
        (f"/schedules/{name}", "dd"),
    ]:
        page.goto(path)
        expect(page.locator(place).first).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        width = page.evaluate("document.documentElement.scrollWidth")
        assert width <= 360, f"{path} is too wide for a phone: {width}"


FILE = """
[maps.eod.steps]
load = { task = "NOOP" }
post = { task = "NOOP", after = ["load"] }

[schedules.close]
map = "eod"
cron = "30 1 1 1 *"
"""


def edit_and_switch(page):
    log_in(page)
    click(page, "link", "Maps")
    expect(page.get_by_text("There are no maps yet")).to_be_visible()
    click(page, "link", "New or upload")
    text, apply = (
        page.get_by_label("The file’s text"),
        page.get_by_text("Apply", exact=True),
    )
    text.fill(FILE.replace('["load"]', '["lode"]'))
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'load'?")
    expect(apply).to_be_disabled()
    Path("eod.toml").write_text(FILE, encoding="utf-16")
    page.get_by_label("Upload a file").set_input_files("eod.toml")
    expect(page.locator(".face")).to_have_count(2)
    apply.click()

    click(page, "link", "Edit")
    expect(page.locator(".face")).to_have_count(2)
    text.fill(
        text.input_value().replace("post ", 'report = { task = "NOOP" }\npost ', 1)
    )
    expect(page.get_by_label("Map to draw")).to_have_text("eod (changed)")
    apply.click()
    expect(page.get_by_role("heading", name="Past durations")).to_be_visible()
    expect(page.locator(".face")).to_have_count(3)

    # The browser is in Shanghai, and the schedule in UTC.
    page.goto("/schedules?month=2035-01")
    expect(page.locator(".firing")).to_have_text(["09:30 close"])
    click(page, "switch", "close")
    expect(page.get_by_role("switch")).not_to_be_checked()
    expect(page.locator(".firing")).to_have_count(0)

    log_in(page, VIEWER_TOKEN)
    expect(page.get_by_text("View only")).to_be_visible()
    click(page, "link", "Schedules")
    expect(page.get_by_role("switch")).to_be_disabled()


def ride_out_an_outage(page):
    log_in(page)
    expect(page.get_by_role("link", name="before")).to_be_visible()
    print("all is well")
    expect(page.get_by_role("alert")).to_contain_text("The database is unavailable")
    expect(page.get_by_role("link", name="before")).to_be_visible()
    print("the outage shows")
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def time_drawing(page):
    """For the benchmark: the milliseconds from asking for a page until 500 steps are painted."""
    log_in(page)
    painted = """() => new Promise((done) => {
        const look = () => document.querySelectorAll(".face").length < 500
            ? requestAnimationFrame(look) : requestAnimationFrame(() => setTimeout(done));
        look();
    })"""
    times = []
    for path in ["/maps/wide", "/events/wide-1"]:
        start = time.monotonic()
        page.goto(path, wait_until="commit")
        page.evaluate(painted)
        times.append((time.monotonic() - start) * 1000)
    print(json.dumps(times))


def main(scenario, url):
    expect.set_options(timeout=PATIENCE_MS)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "there is no chromium; run scripts/install-tools"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(
            base_url=url, locale="en-GB", timezone_id="Asia/Shanghai"
        )
        page.set_default_timeout(PATIENCE_MS)
        faults = []

        def hear(message):
            # A refusal by the API is logged too, and the scenarios check those themselves.
            if (
                message.type == "error"
                and "Failed to load resource" not in message.text
            ):
                faults.append(message.text)

        def watch(request):
            if not request.url.startswith((url, "data:")):
                faults.append(f"a page loads {request.url}")

        page.on("console", hear)
        page.on("request", watch)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "dialog", lambda dialog: faults.append(f"a script ran: {dialog.message}")
        )
        try:
            globals()[scenario](page)
        finally:
            assert not faults, faults


if __name__ == "__main__":
    main(*sys.argv[1:])
