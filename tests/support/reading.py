"""The reading page in a browser, used with the mouse and the keyboard."""

import re

from playwright.sync_api import expect

from tests.support.console import PASSWORD
from tests.support.servers import until

expect.set_options(timeout=40_000)
# The page keeps no global, so its own modules work out where a place in the patient lies on the large pane.
_WATCH = """async () => {
  const { Viewport } = await import("/static/viewport.js"), draw = Viewport.prototype.draw;
  Viewport.prototype.draw = function (view) { draw.call(this, view); this.canvas.viewport = this; };
}"""


class ReadingPage:
    def __init__(self, page):
        self.page, self.message = page, page.get_by_role("status")

    def log_in(self, name):
        self.page.get_by_label("Name").fill(name)
        self.page.get_by_label("Password").fill(PASSWORD)
        self.page.get_by_role("button", name="Log in").click()

    def pane(self, kind="current", place=0):
        return self.page.locator(f'canvas.{kind}[data-place="{place}"]')

    def opened(self):
        expect(self.pane()).to_have_attribute("aria-label", re.compile("Axial"))
        expect(self.page.locator("#no-prior")).to_be_hidden()
        self.page.evaluate(_WATCH)
        self.page.keyboard.press("Escape")
        self.page.evaluate("() => new Promise(requestAnimationFrame)")
        return self

    def spot(self, place, kind="current"):
        pane = self.pane(kind)
        box, (x, y) = pane.bounding_box(), pane.evaluate("(canvas, at) => canvas.viewport.toScreen(at)", list(place))
        return box["x"] + x, box["y"] + y

    def shown(self, kind="current"):
        """The height of the slice on the large pane, in mm."""
        return self.pane(kind).evaluate("(canvas) => canvas.viewport.slice && canvas.viewport.atPixel([0, 0])[2]")

    def scroll_to(self, place, step_mm):
        slices = round((place[2] - self.shown()) / step_mm)
        for _ in range(abs(slices)):
            self.page.keyboard.press("ArrowUp" if slices > 0 else "ArrowDown")
        until(lambda: abs(self.shown() - place[2]) <= step_mm / 2 + 0.01, 30)

    def drag(self, *places, kind="current"):
        first, *rest = (self.spot(place, kind) for place in places)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for spot in rest:
            self.page.mouse.move(*spot)
        self.page.mouse.up()

    def saved(self, action):
        """Gives the draft that follows."""
        with self.page.expect_response(re.compile("/(change|undo)$")) as answer:
            action()
        assert answer.value.ok, answer.value.text()
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false")
        return answer.value.json()

    def sign(self):
        self.page.keyboard.press("Control+Enter")
        self.page.get_by_role("button", name="Sign and open the next").click()
