"""Takes the manual's pictures again: `python docs/make_pictures.py FOLDER`. It needs Chromium.

FOLDER is where the tutorials were followed. For the README's picture it also has `aquarium/`, as
`predict --draw` wrote it for that set's validation photos.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from PIL import Image
from playwright.sync_api import Page, sync_playwright

PICTURES = Path(__file__).with_name("pictures")
TANKS = ("IMG_2569", "IMG_2637", "IMG_2342")


@contextlib.contextmanager
def answering(page: Page, run: Path, name: str, part: str = "#example") -> Iterator[None]:
    """Serve a run and open its page. After the block, press Predict and take the picture."""
    command = [sys.executable, "-m", "mltk", "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            page.goto(next(s for s in server.stderr if s.startswith("Serving")).split()[-1])
            yield
            page.get_by_role("button", name="Predict").click()
            page.locator("#example .outcome[data-state=answered]").wait_for()
            page.wait_for_load_state("networkidle")
            page.evaluate("scrollTo(0, 0)")
            box = page.locator(part).bounding_box()
            assert box
            box["height"] = min(box["height"], 440)
            page.screenshot(path=PICTURES / name, clip=box, full_page=True)
        finally:
            server.terminate()


def paste(page: Page, rows: pd.DataFrame) -> None:
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", rows.to_csv(index=False))
    page.locator("#example table input").first.press("Control+V")


def photograph(page: Page, folder: Path) -> None:
    runs, outcome = folder / "runs", "#example .outcome"
    with answering(page, runs / "auto-churn", "churn.png"):
        page.get_by_label("tenure").fill("2")
        page.get_by_label("senior_citizen").fill("1")
        page.get_by_label("online_security").select_option("Yes")
    with answering(page, runs / "sales", "sales.png", outcome):
        days = pd.read_csv(folder / "until-april.csv").groupby("date")["dollar_value"].sum()
        paste(page, days.round(2).tail(42).reset_index())
    shutil.copy(folder / "drawn/BloodImage_00007.jpg", PICTURES / "cells.jpg")


def join_tanks(folder: Path) -> None:
    strip = Image.new("RGB", (3 * 340 - 4, 330), "white")
    for place, name in enumerate(TANKS):
        strip.paste(Image.open(next(folder.rglob(f"{name}*"))), (340 * place, -70))
    strip.save(PICTURES / "boxes.jpg", quality=88)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        photograph(browser.new_page(viewport={"width": 1000, "height": 800}), Path(sys.argv[1]))
    join_tanks(Path(sys.argv[1], "aquarium"))
