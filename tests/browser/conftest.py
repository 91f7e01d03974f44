import pytest
from pyweb.host.browsers import blank_page, driver, launch
from pyweb.host.serve import serving
from pyweb.host.site.runtime import write_runtime

from tests.browser.apps import build_app, offline_page
from tests.browser.unreliable import hosting
from tests.decoders import write_folder
from tests.installing import install


@pytest.fixture(scope="package")
def playwright():
    with driver() as started:
        yield started


@pytest.fixture(scope="package")
def browser(playwright):
    return launch(playwright, "chromium")


@pytest.fixture(scope="session")
def runtime_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    write_runtime(folder / "runtime")
    blank_page(folder)
    return folder


@pytest.fixture(scope="session")
def runtime_site(runtime_folder):
    with serving(runtime_folder) as url:
        yield url


@pytest.fixture
def host(tmp_path):
    """A server of `tmp_path`, on an origin of its own, that fails as the test tells it to."""
    with hosting(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def app_folder(tmp_path_factory):
    return build_app(tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="session")
def app(app_folder):
    with serving(app_folder / "dist") as url:
        yield url


@pytest.fixture
def new_app_page(browser, app):
    with offline_page(browser) as page:
        page.goto(app)
        yield page


@pytest.fixture(scope="package")
def app_page(browser, app):
    """Tests share it, since Python takes seconds to start."""
    with offline_page(browser, "https://huggingface.co/") as page:
        page.goto(app)
        yield page


@pytest.fixture(scope="session")
def site_folder(wheel, tmp_path_factory):
    """The site as an installed wheel assembles it."""
    root = tmp_path_factory.mktemp("site")
    write_folder(root / "tiny-chat")
    (root / "tiny-chat" / "private.txt").touch()
    install(wheel, root / "installed")("site", "site", "--chat", root / "tiny-chat")
    return root / "site"


@pytest.fixture(scope="session")
def demo(site_folder):
    with serving(site_folder) as url:
        yield url


@pytest.fixture
def demo_page(browser, demo):
    with offline_page(browser) as page:
        yield page
