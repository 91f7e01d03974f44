"""A local HTTPS server that stands in for every other host.

Playwright's routes do not see what a service worker fetches.
"""

import shutil
import ssl
from contextlib import closing, contextmanager

import trustme

from tests.browser.unreliable import hosting


@contextmanager
def browser_on_a_stand_in(playwright, folder):
    """Yields a page whose browser finds a folder's files on any host, and that folder's `Host`."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(tls)
    with hosting(folder, tls) as host:
        flags = [
            f"--host-resolver-rules=MAP * 127.0.0.1:{host.port}, EXCLUDE 127.0.0.1",
            "--ignore-certificate-errors",
            "--no-proxy-server",
            "--enable-unsafe-webgpu",
        ]
        # A profile on disk, since one in memory has too little storage for a model.
        context = playwright.chromium.launch_persistent_context(
            folder / "profile", executable_path=shutil.which("chromium"), args=flags
        )
        with closing(context):
            context.set_default_timeout(240_000)
            yield context.new_page(), host
