"""The demo's chat."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.apps import PHONE, drop, offline_page
from tests.decoders import write_folder
from tests.text.helpers import greedy_answer, write_chat_gguf, write_llama

pytestmark = pytest.mark.xdist_group("site")
expect.set_options(timeout=240_000)
EVERY_MESSAGE = "{% for x in messages %}w5 {{ x.content }} {% endfor %}w5"


@pytest.fixture(scope="module")
def page(browser, demo):
    with offline_page(browser, viewport=PHONE) as opened:
        opened.goto(f"{demo}chat.html")
        expect(opened.locator("#status")).to_contain_text("Running tiny-chat on")
        yield opened


def ask(page, question):
    page.fill("#message", question)
    page.press("#message", "Enter")


def test_a_message_before_any_model_says_what_to_do(browser, demo):
    with offline_page(browser, service_workers="block") as page:
        page.route("**/chat/index.json", lambda route: route.fulfill(json={"files": []}))
        page.goto(f"{demo}chat.html")
        expect(page.locator("#status")).to_contain_text("to begin")
        ask(page, "Hello")
        expect(page.locator("#problem")).to_contain_text("Choose a model")
        expect(page.locator("#message")).to_have_value("Hello")


def test_a_long_message_or_a_wrong_folder_is_explained_and_loses_nothing(
    page, site_folder, tmp_path
):
    question, words = write_folder(tmp_path / "good")
    said = [question, " ".join(words)]
    ask(page, "w7 " * 3000)
    expect(page.locator("#problem")).to_contain_text("That message was not sent")
    expect(page.locator("#message")).to_have_value(("w7 " * 3000).strip())
    ask(page, question)
    expect(page.locator("#transcript li")).to_have_text(said)
    for number, (name, content, message) in enumerate(
        [
            ("tokenizer.json", None, "tokenizer.json is missing"),
            ("genai_config.json", "{", "genai_config.json is damaged"),
            ("chat_template.jinja", None, "chat_template.jinja is missing"),
            ("model.bin", None, "keeps weights in 'model.bin'"),
            ("model.onnx", "<html>", "model.onnx is not valid ONNX"),
            ("model.onnx", None, "has no .onnx or .gguf file"),
        ]
    ):
        wrong = shutil.copytree(tmp_path / "good", tmp_path / str(number))
        (wrong / name).write_text(content) if content else (wrong / name).unlink()
        page.set_input_files("#files", wrong)
        expect(page.locator("#problem")).to_contain_text(message)
    ask(page, question)
    expect(page.locator("#transcript li")).to_have_text(said * 2)
    expect(page.locator("#status")).to_contain_text("Running tiny-chat on")
    page.click("#restart")
    expect(page.locator("#transcript li")).to_have_count(0)
    assert page.inner_text("#pace") == page.inner_text("#problem") == ""
    assert not list(site_folder.rglob("private.txt"))


def test_a_dropped_model_pauses_goes_on_and_is_interrupted(page, tmp_path):
    folder = tmp_path / "endless"
    question, _ = write_folder(folder)
    (folder / "genai_config.json").unlink()
    (folder / "chat_template.jinja").write_text(EVERY_MESSAGE)
    shutil.copy(folder / "model.onnx", folder / "other.onnx")
    drop(page, folder)
    page.select_option("#choice", "endless/other.onnx")
    expect(page.locator("#status")).to_contain_text("Running endless/other.onnx on")
    ask(page, question)
    expect(page.locator("#transcript")).to_contain_text("Paused after 256 tokens.")
    assert page.evaluate("transcript.scrollHeight > transcript.clientHeight")
    for end in (page.get_by_role("button", name="Go on"), page.locator("#message")):
        expect(end).to_be_in_viewport()
    page.get_by_role("button", name="Go on").click()
    expect(page.locator("#pace")).to_contain_text("The cache had the 261 before")
    ask(page, "w7")
    expect(page.locator("#transcript .user")).to_have_text([question, "w7"])
    expect(page.locator("#transcript .assistant").last).to_contain_text("w")
    assert len(page.locator("#transcript .assistant").first.inner_text().split()) > 256


def test_a_gguf_brings_its_tokenizer_and_template(page, tmp_path):
    llama, question = write_llama(tmp_path / "llama"), "It's 12 o'clock, café 日本!"
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3\0\0\0")
    page.set_input_files("#gguf", tmp_path / "cut.gguf")
    expect(page.locator("#problem")).to_contain_text("cut.gguf")
    page.set_input_files("#gguf", write_chat_gguf(tmp_path / "tiny.gguf", llama[1]))
    expect(page.locator("#status")).to_contain_text("Running tiny.gguf on")
    ask(page, question)
    wanted = greedy_answer(llama, [{"role": "user", "content": question}], 8).rstrip("\ufffd")
    said = "document.querySelector('#transcript .assistant').textContent"
    page.wait_for_function(f"(length) => {said}.length >= length", arg=2 * len(wanted))
    page.click("#stop")
    assert page.evaluate(said).startswith(wanted)
