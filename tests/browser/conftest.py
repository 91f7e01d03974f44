import pytest
from pyweb.host.browsers import blank_page, driver, launch
from pyweb.host.serve import serving
from pyweb.host.site.runtime import write_runtime

from tests.installing import build_wheel


@pytest.fixture(scope="module")
def playwright():
    with driver() as started:
        yield started


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))
