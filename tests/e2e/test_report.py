"""report.html in a real Chromium: what a reader sees is what the job's files say."""

import json
import re
import shutil
from math import log
from statistics import mean

import pytest

from tests.e2e.conftest import CHAT_ROWS
from tests.support.cluster import wait_until
from tests.support.jobs import Output, run_job, token_rows, write_job
from tests.support.preferences import REWARDS, learnable_job
from tests.support.scalars import by_layer, float32, read_scalars

NAME = r'</script><b>"x"\n'
LABEL = "<!--<script>{{script}}<img src=a>"
STEPS = 12
# The browser can look up no name, and so reaches no host.
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a report. It may log no error, and ask for nothing but itself."""
    context = browser.new_context(viewport={"width": 1200, "height": 900}, offline=True)
    faults = []

    def open_report(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        assert faults == []
        settle(page)
        assert not re.search(r"\b(NaN|undefined|null|Infinity)\b", visible_figures(page))
        return page

    yield open_report
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def output(shared_cluster, tiny_models, tmp_path_factory):
    return run_job(
        shared_cluster.trainctl,
        tmp_path_factory.mktemp("report"),
        tiny_models["llama2"],
        token_rows(16),
        eval_rows=token_rows(4, seed=1),
        name=NAME,
        labels={"note": LABEL},
        lora={"target_modules": ["q_proj", "down_proj", "lm_head"]},
        train={"max_steps": STEPS, "global_batch_size": 4, "eval_every": 4, "learning_rate": 1e-2},
        resources={"ranks": 2, "sharding": "full_shard"},
    )


@pytest.fixture
def page(visit, output):
    return visit(output.folder / "report.html")


def settle(page):
    """Plots are drawn in the frame after their size is known."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def visible_figures(page):
    """All the text but the checks', which may speak of NaN."""
    return "\n".join(page.locator("main > :not(#checks)").all_inner_texts())


def hover(page, selector, across, up=0.5):
    """Points at a share of an element's width and height. Gives the tooltip's title and values."""
    element = page.locator(selector).first
    element.evaluate("element => element.scrollIntoView({block: 'center'})")
    settle(page)
    box = element.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"])
    return tooltip(page)


def tooltip(page):
    assert page.is_visible("#tooltip")
    title, *cells = page.locator("#tooltip strong, #tooltip span").all_text_contents()
    return title, dict(zip(cells[::2], cells[1::2], strict=True))


def shown(text):
    """Equals the numbers that round to `text`, which has at least four digits."""
    return pytest.approx(float(text.replace(",", "")), rel=6e-4)


def nearest(value):
    """Unlike round(), a half goes up."""
    return int(value + 0.5)


def edit_data(output, folder, edit):
    """Gives a copy of the report, with its data as `edit` leaves them."""
    text = (output.folder / "report.html").read_text()
    stored = re.search(r'application/json">([^<]+)', text)[1]
    data = json.loads(stored)
    edit(data)
    path = folder / "edited.html"
    path.write_text(text.replace(stored, json.dumps(data).replace("<", "\\u003c")))
    return path


def brightness(page, selector, style):
    colour = page.locator(selector).evaluate(f"element => getComputedStyle(element).{style}")
    return mean(map(int, re.findall(r"\d+", colour)[:3]))


def test_a_name_stays_text_in_the_report(page):
    assert page.inner_text("h1") == NAME and page.title().startswith(NAME)
    page.click("#settings summary")
    assert LABEL in page.inner_text("#settings")
    assert page.locator("b, img").count() == 0 and page.locator("script").count() == 2


def test_samples_and_alarms_are_shown_as_text(visit, shared_cluster, tiny_models, tmp_path):
    train = {"max_steps": 3, "learning_rate": 1, "allow_untrained_loss": True}
    train |= {"sample_prompts": [LABEL], "sample_max_tokens": 4}
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        tiny_models["chat"],
        CHAT_ROWS,
        train=train,
        guards={"explosion": "warn"},
    )
    page = visit(output.folder / "report.html")
    prompt, *answers = page.locator("#samples td").all_text_contents()
    assert prompt == LABEL and len(answers) == 2 and page.locator("img").count() == 0
    assert output.summary["guards"][0]["message"] in page.inner_text("main")


def test_the_page_opens_with_the_scores_before_and_after(page, output):
    assert page.locator("main > section").first.get_attribute("id") == "scores"
    assert f"after step {STEPS}, whose adapter is exported" in page.inner_text("#scores")
    training = output.summary["training"]
    before, after = page.inner_text("#score_loss .figure").split(" → ")
    assert training["initial_eval_loss"] == shown(before)
    assert training["exported_eval_loss"] == shown(after)
    for key in ("exact_match", "token_accuracy"):
        shares = page.inner_text(f"#score_{key} .figure").replace("%", "").split(" → ")
        expected = [100 * training[f"{when}_eval_{key}"] for when in ("initial", "exported")]
        assert list(map(float, shares)) == pytest.approx(expected, abs=0.051)


def test_wrong_rows_are_shown_as_text(visit, output, tmp_path):
    row = {"prompt": "A line.\n" * 200 + LABEL, "expected": NAME, "predicted": "<b>"}

    def plant(data):
        data["before_and_after"]["wrong_rows"] = [row | {"cut_off": True}]

    page = visit(edit_data(output, tmp_path, plant))
    assert page.locator("#wrong_rows td").all_text_contents() == [row["prompt"], NAME, "<b>…"]
    assert page.locator("b, img").count() == 0
    assert page.locator("#wrong_rows").bounding_box()["height"] < 300


def test_a_name_stays_text_in_the_terminal(shared_cluster, output):
    trainctl, job = shared_cluster.trainctl, output.summary["id"]
    assert f"({NAME})\n" in trainctl("get", job).stdout
    assert f" {NAME} " in trainctl("list").stdout
    assert trainctl.json("get", job)["spec"]["name"] == NAME
    with_a_line_break = ("--set", "name=" + NAME.replace(r"\n", "\n\x1b[2J"))
    refused = trainctl("submit", output.folder.parent / "job.yaml", *with_a_line_break, code=2)
    assert "control characters" in refused.stderr and "\x1b" not in refused.stderr


def test_hovering_on_the_loss_gives_each_steps_values(page, output):
    title, values = hover(page, "#loss .grid", 0)
    assert (title, list(values)) == ("Step 0", ["Evaluation loss"])
    assert output.summary["training"]["initial_eval_loss"] == shown(values["Evaluation loss"])
    for line in output.metrics:
        title, values = hover(page, "#loss .grid", line["step"] / STEPS)
        assert title == f"Step {line['step']}"
        assert line["loss"] == shown(values["Training loss"])
        assert ("eval_loss" in line) == ("Evaluation loss" in values) == (line["step"] % 4 == 0)
        if "eval_loss" in line:
            assert line["eval_loss"] == shown(values["Evaluation loss"])
    page.mouse.move(0, 0)
    assert page.is_hidden("#tooltip")


@pytest.mark.parametrize("scale", ["Linear", "Log"])
def test_the_loss_is_drawn_where_its_axis_says(page, output, scale):
    page.click(f"#loss button:text('{scale}')")
    warp = log if scale == "Log" else float
    ticks = page.locator("#loss text[text-anchor=end]").all()
    (low, bottom), (high, top) = (
        (warp(float(tick.text_content())), float(tick.get_attribute("y")))
        for tick in (ticks[0], ticks[-1])
    )
    path = page.locator("#loss .curve").first.get_attribute("d")
    heights = [float(y) for y in re.findall(r" ([\d.]+)", path)]
    shares = [(warp(line["loss"]) - low) / (high - low) for line in output.metrics]
    assert all(0 <= share <= 1 for share in shares)
    assert heights == pytest.approx([bottom + (top - bottom) * share for share in shares], abs=0.1)


def test_the_arrow_keys_go_through_the_other_curves(page, output):
    line = output.metrics[-3]
    line["tokens_per_second"] = line["tokens"] / line["step_seconds"]
    for key in ("grad_norm", "learning_rate", "tokens_per_second"):
        page.focus(f"#{key} .plot")
        settle(page)
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowLeft")
        title, values = tooltip(page)
        assert title == f"Step {line['step']}" and line[key] == shown(*values.values())


def test_the_heat_maps_have_each_layers_deltas(page, output):
    layers = by_layer(output.deltas)
    for step, layer, name in [(2, 0, "Layer 0"), (7, 2, "Layer 2"), (STEPS, 3, "Head")]:
        title, values = hover(page, "#deltas canvas", (step - 0.5) / STEPS, (layer + 0.5) / 4)
        assert title == f"{name}, step {step}"
        assert layers[step, layer] == (shown(values["Delta"]), shown(values["Ratio"]))
    title, values = hover(page, "#deltas canvas >> nth=1", 0.5, 1.5 / 4)
    last = {(line["layer"], line["module"]): line["adapter_ratio"] for line in output.deltas}
    assert title == "Layer 1, down_proj" and last[1, "down_proj"] == shown(values["Ratio"])


@pytest.mark.parametrize(("index", "measure"), [(0, "Delta"), (1, "Ratio")])
def test_a_darker_cell_has_moved_further(page, output, index, measure):
    page.click(f"#deltas button:text('{measure}')")
    read = "map => [...map.getContext('2d').getImageData(0, 0, map.width, map.height).data]"
    greens = page.locator("#deltas canvas").first.evaluate(read)[1::4]
    layers = by_layer(output.deltas)
    places = sorted(layers, key=lambda place: layers[place][index])
    rising = [greens[(3 - layer) * STEPS + step - 1] for step, layer in places]
    assert rising == sorted(rising, reverse=True) and rising[0] - rising[-1] > 200


def test_memory_and_checks_are_the_summarys(page, output):
    rows = page.locator("#memory tr").all_inner_texts()[1:]
    for row, rank in zip(rows, output.summary["ranks"], strict=True):
        sizes = [rank[key] / 2**20 for key in ("planned_bytes", "peak_host_bytes")]
        assert list(map(int, re.findall(r"(\d+) MiB", row)[:2])) == list(map(nearest, sizes))
    base = output.summary["plan"]["ranks"][0]["base_bytes"]
    assert hover(page, "#memory .bar", 0.5)[1]["Base"] == f"{nearest(base / 1024)} KiB"
    assert page.locator("#checks td").all_text_contents() == [
        cell
        for check in output.summary["checks"]
        for cell in (check["outcome"].capitalize(), check["name"], check["detail"])
    ]


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def look():
        settle(page)
        dark = brightness(page, "body", "backgroundColor") < 40
        assert (brightness(page, "h1", "color") > 200) == dark
        return dark, page.locator("#deltas canvas").first.evaluate("map => map.toDataURL()")

    light = look()
    page.emulate_media(color_scheme="dark")
    dark = look()
    assert dark[0] and not light[0] and dark[1] != light[1]
    page.click("button:text('Light')")
    assert look() == light


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_tensorboard_has_the_evaluations(output):
    evaluated = [line for line in output.metrics if "eval_loss" in line]
    expected = [(line["step"], line["time"], float32(line["eval_loss"])) for line in evaluated]
    (step, _, first), *later = read_scalars(output.folder / "tensorboard")["eval/loss"]
    assert (step, first) == (0, float32(output.summary["training"]["initial_eval_loss"]))
    assert later == expected != []


def test_a_long_jobs_points_each_stand_for_several_steps(visit, output, tmp_path):
    """Stretches the job's data to the form that report_test.cc checks for a long one."""
    loss = {}

    def stretch(data):
        history = data["history"]
        history["steps"] = 100 * STEPS - 30
        for series in (history["loss"], *history["layers"]):
            series["stride"] = 100
        loss.update(history["loss"], low=[1] * STEPS, high=[9] * STEPS)
        loss["mean"][2] = loss["low"][2] = loss["high"][2] = history["layers"][0]["delta"][2] = None
        history["loss"] = loss

    page = visit(edit_data(output, tmp_path, stretch))
    assert hover(page, "#loss .grid", 0.001)[0] == "Step 0"
    assert page.locator("#loss .band").count() == 1
    title, values = hover(page, "#loss .grid", 0.99)
    assert title == "Steps 1,101–1,170" and values["Range"] == "1 to 9"
    assert loss["mean"][-1] == shown(values["Training loss, mean"])
    assert hover(page, "#loss .grid", 0.2)[1]["Training loss, mean"] == "–"
    assert hover(page, "#deltas canvas", 0.55, 0.1)[0] == "Layer 0, steps 601–700"


def test_a_running_job_has_a_report_of_its_steps_so_far(
    visit, shared_cluster, endless_job, tmp_path
):
    trainctl = shared_cluster.trainctl
    job = trainctl("submit", endless_job, "--detach").stdout.strip()
    try:
        wait_until(lambda: "last_step" in trainctl.json("get", job), "a step")
        made = trainctl.json("report", job, "--out", tmp_path / "new" / "running.html")
    finally:
        trainctl("cancel", job)
    page = visit(tmp_path / "new" / "running.html")
    assert page.inner_text("header .pill") == "Running"
    events = trainctl.json_lines("watch", job, code=1)
    last = [event["step"] for event in events if "step" in event][made["steps"] - 1]
    assert last["loss"] == shown(page.inner_text(".tiles .figure"))
    assert hover(page, "#loss .grid", 1)[0].endswith(f"{made['steps']:,}")


def test_a_job_that_failed_before_its_first_step_says_why(visit, shared_cluster, tmp_path):
    trainctl = shared_cluster.trainctl
    (tmp_path / "<b>empty").mkdir()
    job = trainctl.json("submit", write_job(tmp_path, tmp_path / "<b>empty", token_rows(2)), code=2)
    trainctl("report", job["id"], "--out", tmp_path / "failed.html")
    trainctl("fetch", job["id"], "--out", tmp_path / "out")
    assert (tmp_path / "out" / "report.html").read_text() == (tmp_path / "failed.html").read_text()
    page = visit(tmp_path / "failed.html")
    assert page.inner_text("header .pill") == "Failed"
    assert page.text_content(".notice") == "Error" + job["error"]["message"]
    assert "<b>empty" in page.inner_text(".notice") and page.locator("b").count() == 0


def test_a_job_of_one_step_has_a_report(visit, shared_cluster, tiny_models, tmp_path):
    job = write_job(tmp_path, tiny_models["llama2"], token_rows(2), train={"max_steps": 1})
    shared_cluster.trainctl("submit", job, "--profile")
    page = visit(tmp_path / "out" / "report.html")
    assert hover(page, "#loss .grid", 0.5)[0] == "Step 1"
    shares = re.findall(r"([\d.]+)%", page.inner_text("#profile"))
    assert sum(map(float, shares)) == pytest.approx(100, abs=2)


def test_a_sweeps_page_ranks_its_trials_and_overlays_their_curves(
    visit, shared_cluster, tiny_models, tmp_path
):
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        tiny_models["llama2"],
        token_rows(16),
        eval_rows=token_rows(4, seed=1),
        name=NAME,
        train={"max_steps": 6, "global_batch_size": 4},
        sweep={"train.learning_rate": [1e-4, 1e-3, 100], "halving": True},
    )
    sweep = output.summary["sweep"]
    best = sweep["trials"][sweep["best_trial"] - 1]
    page = visit(output.folder / "report.html")
    assert page.inner_text("h1") == NAME
    assert page.inner_text("#scores h2") == f"Before and after: trial {best['number']}, the best"
    rows = [row.split("\t") for row in page.locator("#ranking tr").all_inner_texts()[1:]]
    assert [row[3] for row in rows] == ["Succeeded", "Outranked", "Failed"]
    assert rows[0][1:3] == [f"Trial {best['number']}", best["settings"]["train.learning_rate"]]
    assert float(rows[0][-2]) == pytest.approx(best["eval_loss"], rel=1e-4)
    assert page.locator("#loss .curve").count() == 3
    page.hover("#eval_loss .plot", position={"x": 45, "y": 50})
    assert "Trial 2" in page.inner_text("#tooltip")

    ids = [trial["job_id"] for trial in sweep["trials"][:2]]
    shared_cluster.trainctl("compare", *ids, "--out", tmp_path / "two.html")
    assert visit(tmp_path / "two.html").inner_text("h1") == "2 jobs compared"


def test_a_page_of_preferences_opens_with_its_rewards(
    visit, page, shared_cluster, tiny_models, tmp_path
):
    assert "eward" not in page.inner_text("main")
    trainctl, output = shared_cluster.trainctl, Output(tmp_path / "out")
    job = learnable_job(tmp_path, tiny_models["llama2"], "kto", sweep={"train.beta": [0.1, 0.5]})
    trainctl("submit", job)
    training, best = output.summary["training"], output.summary["sweep"]["best_trial"]
    accuracy, margin = f"{training['eval_reward_accuracy']:.1%}", training["eval_reward_margin"]

    page = visit(output.folder / f"trials/{best}/report.html")
    figures = page.locator("#scores .figure").all_inner_texts()
    assert figures[0] == f"0.0% → {accuracy}"
    assert margin == shown(figures[1].split(" → ")[1])
    for name in REWARDS:
        assert page.locator(f"#{name} .curve").count() == 2, name
    page.focus("#reward_margin .plot")
    settle(page)
    page.keyboard.press("ArrowRight")
    assert margin == shown(tooltip(page)[1]["Evaluation"])

    page = visit(output.folder / "report.html")
    assert page.locator("#ranking tr").all_inner_texts()[1].split("\t")[-2] == accuracy
    assert page.locator("#ranking + section").get_attribute("id") == "eval_reward_accuracy"

    result = trainctl.json("eval", job, "--adapter", output.adapter)
    trainctl("report", result["id"], "--out", tmp_path / "eval.html")
    assert accuracy in visit(tmp_path / "eval.html").inner_text(".tiles")
