"""Two ways to read what `ckpt report` wrote: as its blocks of JSON, and drawn by Chromium."""

import html.parser
import json
import shutil

import pytest


class Blocks(html.parser.HTMLParser):
    """The page's data, by (part, run, save)."""

    def __init__(self, path):
        super().__init__()
        self.found, self.key = {}, None
        self.feed(path.read_text("ascii"))

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        numbers = (int(named[key]) for key in ("data-run", "data-save") if key in named)
        self.key = (named["data-part"], *numbers) if "data-part" in named else None

    def handle_data(self, text):
        if self.key:
            self.found[self.key], self.key = json.loads(text), None


def read_run(path, number=0):
    """A run's block, with its saves. Each has `moved` by layer, and `weights` by name or None."""
    blocks = Blocks(path).found
    run = {**blocks["run", number], "saves": []}
    names = run["layers"][:: run["layers_per_row"]]
    fields = ["dtype", "shape", "bytes", "min", "max", "mean", "deviation"]
    fields += ["zeros", "nan", "inf", "histogram"]
    while save := blocks.get(("save", number, len(run["saves"]))):
        weights = blocks.get(("weights", number, len(run["saves"])))
        save["weights"] = weights and {name: dict(zip(fields, rest)) for name, *rest in weights}
        save["moved"] = {
            names[row]: value
            for first, *values in save.get("cells", [])
            for row, value in enumerate(values, first)
        }
        run["saves"].append(save)
    return run


def curve_points(run, name):
    """From step to value, for a curve whose readings were not merged."""
    (curve,) = (curve for curve in run["curves"] if curve["name"] == name)
    return dict(curve["points"])


class Browser:
    def __init__(self, driver):
        self.driver, self.address = driver, None

    def open(self, path, width=1100, scheme="light", media="screen"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        send = self.driver.execute_cdp_cmd
        send("Emulation.setEmulatedMedia", {"media": media, "features": features})
        send("Emulation.setDeviceMetricsOverride", screen)
        self.driver.get_log("performance")
        self.address = path.as_uri()
        self.driver.get(self.address)
        return self

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return [text.replace("\xa0", " ") for text in self.run(script, selector)]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def rows(self, section):
        script = """return [...document.querySelectorAll(arguments[0] + ' tbody tr')]
            .map(row => [...row.cells].map(cell => cell.textContent.replace('\\xa0', ' ')))"""
        return self.run(script, section)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def choose(self, index, menu="#picker select"):
        self.find(f"{menu} option:nth-child({index + 1})").click()

    def assert_quiet(self):
        """Nothing on the console, and nothing asked for but the page."""
        assert self.driver.get_log("browser") == []
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        asked = {
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
            and event["params"]["documentURL"] == self.address
        }
        assert asked - {"data:,"} == {self.address}


@pytest.fixture(scope="session")
def chromium():
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    if not shutil.which("chromedriver"):
        pytest.fail("chromedriver is missing: ./run test installs it")
    options = webdriver.ChromeOptions()
    # Chromium has no sandbox for root or in most containers. It is kept off the network.
    for flag in "headless=new", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server":
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.ignore_local_proxy_environment_variables()
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """A test that uses it also fails on any console message or request."""
    yield (session := Browser(chromium))
    session.assert_quiet()
