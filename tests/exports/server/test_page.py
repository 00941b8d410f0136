"""The page in Chromium, against a server that has a key. `make browser` installs Chromium."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import mltk

KEY = "s'é\"same $HOME"  # It needs quoting in a shell and in Python, and is not ASCII.
MARKUP = "<img src=x onerror=document.title=1>"
KINDS = "table image text words pairs vectors series steps nodes graphs molecules scores language"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(serving, stored):
    runs = [*(stored / name for name in KINDS.split()), stored.parent / "format-2/forecast"]
    with serving(*runs, MLTK_API_KEY=KEY) as process:
        yield process.url


def enter_key(page, key=KEY):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def visit(page, url, name):
    page.goto(f"{url}/#{name}")
    enter_key(page)
    expect(page).to_have_title(name)


def choose(page, name):
    page.locator("#model").select_option(name)
    expect(page).to_have_title(name)


def outcome(page, state, section="example"):
    element = page.locator(f"#{section} .outcome")
    expect(element).to_have_attribute("data-state", state)
    return element


def predict(page, state="answered"):
    page.get_by_role("button", name="Predict").click()
    element = outcome(page, state)
    if state == "answered":
        expect(element).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    return element


def paste(field, text):
    field.evaluate(
        """(input, text) => {
            const clipboardData = new DataTransfer();
            clipboardData.setData("text", text);
            input.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
        }""",
        text,
    )


def replay(page, section, language):
    """Run the request that the page shows, and return what it prints."""
    code = page.locator(f"#{section} pre.{language}").text_content()
    program = shutil.which("bash") if language == "curl" else sys.executable
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    done = subprocess.run([program], input=code.encode(), capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def shown_request(page):
    code = page.locator("#example pre.curl").text_content()
    return json.loads(code.split("\n")[-3])


def test_every_kind_has_a_form_and_a_drawn_answer(page, url, stored, subtests):
    visit(page, url, "table")
    Image.new("RGB", (20, 20)).save("black.png")
    drawn = {
        "table": (".bar", 3),
        "image": (".bar", 20),
        "text": (".bar", 2),
        "words": ("details tbody tr", 150),
        "pairs": (".prediction", 1),
        "vectors": (".vector rect", 8),
        "series": (".line", 2),
        "steps": ("rect.shade", 2),
        "nodes": (".node", 2),
        "graphs": (".edge", 1),
        "molecules": (".prediction", 2),
        "scores": (".bar", 1),
        "language": (".bar", 1),
    }
    texts = {"words": "Ada wrote to " * 50, "molecules": "CCO\n\nc1ccccc1\n"}
    texts["vectors"] = pd.read_csv(stored / "vectors/example.csv").iloc[0, 0]
    for name, (selector, count) in drawn.items():
        with subtests.test(name):
            choose(page, name)
            if name == "image":
                page.locator("[type=file]").set_input_files(["black.png"] * 2)
            if name in texts:
                page.locator("textarea").fill(texts[name])
            expect(predict(page).locator(selector)).to_have_count(count)
    page.go_back()
    page.reload()  # The address names the model, and the tab remembers the key.
    expect(page).to_have_title("scores")


def test_the_shown_request_can_be_pasted(page, url, stored):
    visit(page, url, "text")
    text = 'It\'s "fine" \\ $HOME `id` \u2028😀\nJSON\n' + "a good film " * 20_000
    page.locator("textarea").fill(text)
    predict(page)
    wanted = mltk.load(stored / "text").predict([text]).iloc[0]
    assert shown_request(page) == {"text": text}
    for language, read in (("curl", json.loads), ("python", ast.literal_eval)):
        answer = read(replay(page, "example", language))
        assert list(answer["probabilities"].values()) == pytest.approx(list(wanted[1:]))
    choose(page, "table")
    page.get_by_label("year").fill("")
    shown = predict(page).locator(".prediction").text_content()
    assert ast.literal_eval(replay(page, "example", "python"))["prediction"] == shown


def test_a_dropped_file(page, url, stored, penguins):
    visit(page, url, "table")
    rows = penguins.assign(note=MARKUP)
    rows.to_excel("Bob's rows.xlsx", index=False)
    page.evaluate(
        """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        ["Bob's rows.xlsx", list(Path("Bob's rows.xlsx").read_bytes())],
    )
    answered = outcome(page, "answered", "upload")
    wanted = mltk.load(stored / "table").predict(rows)["prediction"].tolist()
    expect(answered).to_contain_text("344 answers for Bob's rows.xlsx. The first 200 are shown.")
    assert answered.locator("td:first-child").all_text_contents() == wanted[:200]
    expect(answered.locator("td").last).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the answers").click()
    saved = pd.read_csv(download.value.path())
    assert saved["prediction"].tolist() == wanted and list(saved)[: rows.shape[1]] == list(rows)
    for language in ("curl", "python"):
        replay(page, "upload", language)
        pd.testing.assert_frame_equal(pd.read_csv(name := download.value.suggested_filename), saved)
        Path(name).unlink()

    rows.assign(note="é").to_csv("old.csv", index=False, encoding="cp1252")
    page.locator("#upload [type=file]").set_input_files("old.csv")
    expect(outcome(page, "failed", "upload")).to_contain_text("old.csv: The file is not utf-8")
    expect(outcome(page, "failed", "upload")).to_be_focused()
    page.get_by_label("encoding").select_option("cp1252")
    expect(outcome(page, "answered", "upload").locator("td").last).to_have_text("é")

    rows.assign(note="ü;").to_csv("new.csv", index=False, sep=";", decimal=",")
    page.locator("#upload [type=file]").set_input_files("new.csv")
    expect(outcome(page, "answered", "upload").locator("td").last).to_have_text("ü;")
    expect(page.get_by_label("encoding")).to_have_value("")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the answers").click()
    again = pd.read_csv(download.value.path(), sep=";", decimal=",")
    pd.testing.assert_frame_equal(again, saved.assign(note="ü;"))

    page.route("**/upload", lambda route: route.abort("connectionreset"), times=1)
    page.locator("#upload [type=file]").set_input_files("new.csv")
    expect(outcome(page, "failed", "upload")).to_have_text(re.compile("^The server could not"))
    Path("large.csv").write_bytes(b"a" * (33 * 2**20))
    page.locator("#upload [type=file]").set_input_files("large.csv")
    expect(outcome(page, "failed", "upload")).to_contain_text("large.csv: This is 33 MB to send")


def test_keys(page, url):
    page.goto(url)
    expect(page.locator("#why")).to_have_text("This server needs a key.")
    enter_key(page, "wrong")
    expect(page.locator("#why")).to_have_text("The server refused that key.")
    enter_key(page)
    page.get_by_label("year").fill("1999")
    page.route("**/predict", lambda route: route.fulfill(status=401), times=1)  # A new key.
    predict(page, "failed")
    enter_key(page)
    expect(page.locator("#unlock")).to_be_hidden()
    predict(page)
    assert shown_request(page)["year"] == 1999
    for link, text in (("OpenAPI", '"openapi": "3.1.0"'), ("metrics", "mltk_requests_total")):
        page.get_by_role("link", name=link).click()
        expect(page.get_by_role("dialog")).to_contain_text(text)
        page.keyboard.press("Escape")


def test_slow_replies_and_dropped_connections(page, url):
    visit(page, url, "table")
    held = []
    page.route("**/predict", lambda route: held.append(route))
    for change, state in (
        (lambda: page.get_by_label("year").fill("2000"), "stale"),
        (lambda: choose(page, "scores"), "empty"),
    ):
        with page.expect_request("**/predict"):
            expect(predict(page, "busy")).to_have_text("Working…")
        with page.expect_event("requestfailed"):  # The page gives it up.
            change()
            held.pop().continue_()
        expect(outcome(page, state).locator(".prediction")).to_have_count(0)

    page.unroute("**/predict")
    page.route("**/predict", lambda route: route.abort("connectionreset"), times=1)
    expect(predict(page, "failed")).to_contain_text("could not be reached")
    page.route("**/predict", lambda route: route.fulfill(status=502, body="<html>"), times=1)
    expect(predict(page, "failed")).to_contain_text("the status 502")
    predict(page)
    page.get_by_label("year").fill("2001")
    expect(outcome(page, "stale")).to_contain_text("This answer is for the earlier input.")


def test_errors_mark_their_fields_and_grids_take_a_paste(page, url, stored):
    visit(page, url, "table")
    page.get_by_label("year").fill("soon")
    page.keyboard.press("Enter")
    expect(outcome(page, "failed")).to_have_text("year: 'soon' is not a number.")
    expect(page.get_by_label("year")).to_have_attribute("aria-invalid", "true")

    choose(page, "series")
    paste(page.get_by_label("x, step 1"), "y\tnote\tx\r\n1\ta\t2\r\n3\tb\t4\r\nsoon\tc\t6\r\n")
    expect(predict(page, "failed")).to_have_text("y, step 3: 'soon' is not a number.")
    expect(page.get_by_label("y, step 3")).to_be_focused()
    page.get_by_label("Remove step 3").click()
    predict(page)
    assert shown_request(page) == {"values": [{"x": 2, "y": 1}, {"x": 4, "y": 3}]}

    choose(page, "nodes")
    page.get_by_label("target, edge 1").fill("2")
    expect(predict(page, "failed")).to_contain_text("target, edge 1: '2' is not a node")
    page.get_by_role("button", name="Add node").click()
    expect(predict(page).locator(".node")).to_have_count(3)

    choose(page, "words")
    page.locator("textarea").fill(text := "😀 yesterday Ada wrote to Florence")
    marks = predict(page).locator("mark").all_text_contents()
    spans = mltk.load(stored / "words").predict([text], spans=True)
    assert marks == list(spans["text"] + spans["label"]) != []


def test_edges_follow_ids(page, url, stored):
    visit(page, url, "nodes")
    nodes = pd.read_csv(stored / "nodes/example/nodes.csv")[:4].drop(columns="id")
    nodes.insert(0, "Node ID", ["ada", "bob", "2", "0"])
    paste(page.get_by_label("id, node 1"), nodes.to_csv(sep="\t", index=False))
    expect(page.get_by_label("source, edge 1")).to_have_count(0)  # It joined the made-up nodes.
    page.get_by_label("Paste edges here").fill("To,From,since\nada,bob,1\nbob,2,2\n2,0,3\n")
    expect(page.locator("fieldset").last).to_contain_text("Left out “since”")
    page.get_by_label("Remove node ada").click()
    expect(page.locator("fieldset").last).to_contain_text("Removed 1 edge of “ada”.")
    page.get_by_role("button", name="Add node").click()
    answer = predict(page)
    assert answer.locator("td:first-child").all_text_contents() == ["bob", "2", "0", "3"]
    expect(answer.locator(".edge")).to_have_count(2)
    kept = nodes.iloc[[1, 2, 3, 3], 1:].reset_index(drop=True)
    wanted = mltk.load(stored / "nodes").predict({"nodes": kept, "edges": [[1, 0], [2, 1]]})
    surest = [f"{p:.1%}" for p in wanted.filter(like="probability").max(axis=1)]
    shown = answer.locator("td:last-child").all_text_contents()
    assert [text.replace(">99.9", "100.0") for text in shown] == surest
    page.get_by_label("id, node 2").fill("cy")
    page.keyboard.press("Enter")
    outcome(page, "answered")
    assert [tuple(e.values()) for e in shown_request(page)["edges"]] == [("cy", "bob"), ("0", "cy")]
    page.get_by_label("id, node 3").fill("bob")
    expect(predict(page, "failed")).to_contain_text("of row 1. Ids must differ")

    renamed = nodes.rename(columns={"Node ID": "Person"}).assign(
        Person=["node1", "node2", "u", "v"]
    )
    page.get_by_label("Paste nodes here").fill(renamed.to_csv(index=False))
    page.get_by_label("Paste edges here").fill("u\tv\nNODE1\tnode2")
    page.get_by_label("Paste edges here").fill("node1,node2\nnode2,u")
    page.get_by_label("Remove node node1").click()
    predict(page)
    assert shown_request(page)["edges"] == [{"source": "node2", "target": "u"}]


def test_a_paste_is_never_mixed_with_made_up_rows(page, url):
    visit(page, url, "forecast")
    paste(page.get_by_label("sales, step 5", exact=True), "1\n\n3\n")
    paste(page.get_by_label("promotion, step 1", exact=True), "0\t9\n1\t9\n0\t9\n")
    cells = page.locator(".grid input, .grid select").evaluate_all("all => all.map(x => x.value)")
    assert cells == ["", "1", "0", "", "", "1", "", "3", "0"]
    expect(page.locator("fieldset")).to_contain_text("Left out the last 1 column")
    page.get_by_label("Paste history here").fill("Sales of shop A\n\nSales;Shop\n1,5;A\n;\n2;A")
    expect(page.locator("fieldset .note")).to_have_text(
        "Pasted 2 steps, in place of 3. Left out 1 line above the header. Left out “Shop”, "
        "which the form does not take. Nothing was pasted for “date”, “promotion”. Undo"
    )
    expect(page.get_by_label("sales, step 1", exact=True)).to_have_value("1,5")
    page.get_by_role("button", name="Undo").click()

    def after(text, cell=None):
        if cell:
            paste(page.get_by_label(cell, exact=True), text)
        else:
            page.get_by_label("Paste history here").fill(text)
        inputs = page.locator(".grid input, .grid select")
        return inputs.evaluate_all("all => all.map(x => x.value)")

    assert after("date\tsales\n") == after("shop\tsales\nA\t1\nB\t2") == cells
    assert after("Sales (units)\n7\n8")[1::3] == ["7", "8", "3"]
    assert after('5" disk\t"two\nlines"\t1', "date, step 1")[:5] == [
        '5" disk',
        "twolines",
        "1",
        "",
        "8",
    ]
    assert after("Datum,Umsatz,Aktion\n2024-01-01,4,0")[9:] == ["2024-01-01", "4", "0"]


def test_with_the_keyboard_alone_and_a_bad_image(page, url):
    visit(page, url, "series")
    expect(page.locator("#example .status")).to_have_css("color", "rgb(89, 97, 108)")
    page.locator("#model").focus()
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):  # Past the grid, to Predict.
        page.keyboard.press(key)
    expect(outcome(page, "answered")).to_be_focused()
    page.get_by_label("x, step 2").fill("1e6")
    expect(predict(page).locator(".note")).to_contain_text("'x' is far outside training's range")

    choose(page, "table")
    page.route("**/explain", lambda route: route.fulfill(status=503), times=1)
    expect(predict(page)).to_contain_text("The answer stands, but it could not be explained.")

    choose(page, "image")
    Image.new("RGB", (20, 20)).save("good.png")
    Path("torn.png").write_bytes(Path("good.png").read_bytes()[:20])
    page.locator("[type=file]").set_input_files(["good.png", "torn.png", "good.png"])
    expect(predict(page, "failed")).to_contain_text("torn.png cannot be used")
    expect(page.locator("[type=file]")).to_be_focused()


def test_units_far_values_and_long_names(page, serving):
    random, stem = np.random.default_rng(0), "How satisfied were you with our service in the last "
    plans = [f"Enterprise subscription with support, billed {n}" for n in ("monthly", "yearly")]
    frame = pd.DataFrame(random.normal(size=(200, 2)), columns=[f"{stem}week", f"{stem}month"])
    mass = random.uniform(40, 90, 200)
    frame = frame.assign(mass=[f"{m:.1f} kg" for m in mass], plan=random.choice(plans, 200))
    frame["pressure"] = [f"{1013 + m / 200 + random.normal(0, 0.01):.2f} hPa" for m in mass]
    model = mltk.export(mltk.train("linear", frame, target="pressure"))
    frame.to_csv("rows.csv", index=False)
    with serving(model) as process:
        page.goto(process.url)
        page.get_by_label("mass (kg)").fill("9000")
        page.get_by_label("plan").select_option(plans[1])
        expect(page.locator(".field .quiet")).to_have_text(plans[1])
        first = predict(page).locator(".content > :first-child")
        expect(first).to_contain_text("'mass' is far outside training's range")
        page.get_by_label("mass (kg)").fill("50")
        expect(predict(page).locator(".prediction")).to_have_text(re.compile(r"1,013\.2\d hPa"))
        page.locator("#upload [type=file]").set_input_files("rows.csv")
        cut = "all => all.filter(cell => cell.scrollWidth > cell.clientWidth).length"
        assert outcome(page, "answered", "upload").locator("th, td").evaluate_all(cut) == 0


def test_a_forecast_from_pasted_history(page, url, stored):
    visit(page, url, "forecast")
    expect(predict(page).locator(".line, polygon.shade")).to_have_count(3)
    run = stored.parent / "format-2/forecast"
    history = pd.read_csv(run / "example.csv").query("shop == 'A'")[-37:]
    paste(page.get_by_label("date, step 1", exact=True), history.to_csv(index=False))
    wanted = mltk.load(run).predict(history)
    cells = predict(page).locator("tbody td").all_text_contents()
    assert cells[::4] == wanted["date"].tolist()
    shown = np.array([cell for n, cell in enumerate(cells) if n % 4], float).reshape(7, 3)
    np.testing.assert_allclose(shown, wanted[["prediction", "lower", "upper"]], 1e-3)

    paste(page.get_by_label("sales, step 1", exact=True), "1,234\n2,345\n")
    expect(page.get_by_label("sales, step 2", exact=True)).to_have_value("2,345")
    page.get_by_role("button", name="Add step").click()
    expect(predict(page, "failed")).to_contain_text("date, step 38: '' is missing. Every row")
    paste(page.get_by_label("date, step 38"), "sales,promotion\n" + '"1,200.5",0\n' + ",0\n" * 7)
    expect(predict(page)).to_contain_text("forecast, from 2")
    assert shown_request(page)["history"][0] == {"date": None, "sales": "1,200.5", "promotion": 0}


@pytest.mark.matrix
def test_a_plugins_script_comes_from_its_package(page, serving, signal_kind):
    manual = (Path(__file__).parents[3] / "docs/reference/page-scripts.md").read_text("utf-8")
    (script := signal_kind.source / "page.js").write_text(
        re.search(r"(?s)```js\n(.*?)```", manual)[1]
    )
    (signal_kind.source / "adapter.py").write_text(
        "from pathlib import Path\nfrom mltk.plugins import Adapter\n"
        'class Own(Adapter):\n    script = Path(__file__).with_name("page.js")\n'
    )
    kind = signal_kind.source / "__init__.py"
    kind.write_text(
        kind.read_text("utf-8").replace('Preprocessor"', 'Preprocessor", f"{__name__}.adapter:Own"')
    )
    model = mltk.export(mltk.train("linear", kind="signal"))
    with serving(model) as process:
        page.goto(process.url)
        page.get_by_label("signal").fill(str(np.sin(2 * np.pi * 7 * np.arange(32) / 32).tolist()))
        expect(predict(page).locator(".prediction")).to_have_text("gear")
        expect(page.get_by_role("img", name="The signal")).to_be_visible()
        for name in ("adapter.py", "..%2Fadapter.py", "table.js"):
            assert page.request.get(f"{process.url}/scripts/kinds/{name}").status == 404
        script.write_text("export function draw(")
        page.reload()
        expect(page.locator("main")).to_contain_text("A plugin's script did not load")
    signal_kind.uninstall()
    with serving(model) as process:
        page.goto(process.url)
        expect(page.locator("main")).to_contain_text("install the package 'mltk-signal'")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_contrast(page, url, scheme):
    """By the formula and the limits of WCAG 2."""
    page.emulate_media(color_scheme=scheme)
    page.goto(url)

    def luminance(name):
        code = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")[1:]
        rgb = np.array(list(bytes.fromhex(code if len(code) == 6 else code * 2))) / 255
        linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for behind in map(luminance, ("page", "panel")):
        for name, least in {
            "ink": 7,
            "quiet": 4.5,
            "accent": 4.5,
            "error": 4.5,
            "border": 3,
        }.items():
            assert max(luminance(name) / behind, behind / luminance(name)) >= least, name


def test_thresholds_ranges_labels_and_effects(page, serving):
    random, count = np.random.default_rng(0), 300
    x = random.normal(size=count)
    frame = pd.DataFrame({"x": x, MARKUP: random.choice([MARKUP, "b", "b"], count)})
    frame["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) * 7001, "s")
    frame["cabin"] = np.where(random.random(count) < 0.8, None, random.choice(["A", "B"], count))
    frame["depth"] = np.where(random.random(count) < 0.8, np.nan, random.normal(size=count))
    side = np.where(x + random.normal(size=count) > 0.5, MARKUP, "no")
    both = frame.assign(side=side, size=100 + 10 * x + random.normal(size=count))
    tags = frame.assign(tags=np.where(x > 0, "high;any", "low;any"))
    runs = [
        mltk.train("linear", frame.assign(side=side), target="side", out="b#&?d é%"),
        mltk.train("linear", tags, target="tags", task="multilabel", out="tags"),
        mltk.train("mlp", both, target=["side", "size"], interval=0.8, epochs=2, out="both"),
    ]
    options = [{"threshold": 0.3, "abstain": 0.9}, {}, {"embedding": True}]
    models = [mltk.load(mltk.export(run, **own)) for run, own in zip(runs, options, strict=True)]
    with serving(*runs) as process:
        page.goto(process.url)
        expect(page.get_by_label("when")).to_have_attribute("type", "datetime-local")
        page.get_by_label("when").fill("2024-01-05T13:30")
        page.get_by_label("x", exact=True).fill("0.5")
        answer = predict(page)
        sent = shown_request(page)
        assert (sent["cabin"], sent["depth"], sent["when"]) == (None, None, "2024-01-05T13:30")
        wanted = models[0].predict(sent).iloc[0]
        expect(answer.locator(".prediction")).to_have_text("No answer")
        expect(answer).to_contain_text(f"{MARKUP}{wanted[f'probability_{MARKUP}']:.1%}")
        expect(answer).to_contain_text(f"“{MARKUP}”. It is predicted from a probability of 30.0%")
        explained = models[0].predict(sent, explain=True).iloc[0]
        effect = f"{100 * explained['effect_x']:+.1f}".replace("-", "−")
        expect(answer.locator(".bar", has_text="x: 0.5")).to_have_text(f"x: 0.5{effect}")
        page.reload()
        expect(page).to_have_title("b#&?d é%")
        assert not page.locator("img").count()

        choose(page, "tags")
        page.get_by_label("x", exact=True).fill("2")
        expect(predict(page).locator(".chip")).to_have_text(["any", "high"])

        choose(page, "both")
        answer = predict(page)
        wanted = models[2].predict(shown_request(page)).iloc[0]
        expect(answer.locator("h3")).to_have_text(["side", "size", "embedding"])
        ends = (f"{wanted[name]:.4g}" for name in ("lower_size", "upper_size"))
        expect(answer.locator(".range")).to_have_text("From {}to {}".format(*ends))
        expect(answer.locator(".vector rect")).to_have_count(len(wanted.filter(like="embedding")))
