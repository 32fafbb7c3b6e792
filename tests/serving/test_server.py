"""The real command, on loopback, as clients meet it."""

import json
import shutil
import signal
import socket
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
from libretranslatepy import LibreTranslateAPI

import transformer
from tests.serving.running import serving
from transformer.storage.runs import MEMORY, Run
from transformer.translation.memory.store import Memory

DOG, HUND = "The dog sleeps.", "Der Hund schläft."
KEY = "s3cret"


@pytest.fixture(scope="module")
def run(trained_run, tmp_path_factory):
    """It has a memory, and takes lines of 128 tokens, which is twice the usual room."""
    run = Run(shutil.copytree(trained_run, tmp_path_factory.mktemp("served") / "run"))
    run.save_config(run.config().replace({"model.max_length": 128, "decode.batch_size": 4}))
    Memory({"The old dog sees a cat.": "Der alte Hund erblickt eine Katze."}).save(
        run.directory / MEMORY
    )
    return run.directory


@pytest.fixture(scope="module")
def server(run):
    flags = [f"--model={run}", "--own_memory", "--max_characters=3000", "--max_requests=8"]
    with serving(run.parent, *flags) as own:
        yield own


def test_the_runs_own_memory_is_used_only_when_asked(server, run, tmp_path):
    line, remembered = "The old dog sees a cat.", "Der alte Hund erblickt eine Katze."
    assert server.ask(line)[1]["translatedText"] == remembered

    lines = [line, "Today the old dog sees a cat.", f"{DOG} {line}"]
    with serving(tmp_path, f"--model={run}") as by_default:
        _, answer = by_default.ask(lines, alternatives=2)
        _, page = by_default.ask(f"<p>{line}</p>", format="html")
    assert answer["translatedText"] == transformer.load(run).translate(lines, own_memory=False)
    assert "erblickt" not in repr([answer, page]) and "Hund" in page["translatedText"]


def test_the_real_client_works(server):
    client = LibreTranslateAPI(f"http://127.0.0.1:{server.port}")
    assert client.translate(DOG, "en", "de") == client.translate(DOG, "auto", "de") == HUND
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]


def test_concurrent_requests_get_what_decoding_gives_and_compile_nothing(server, run, corpus):
    lines = [*corpus.test.sources[:20], "The old dog sees a cat.", "Today the old dog sees a cat."]
    lines += ["The <b>dog</b> sees {0} cats at https://example.org/a. THE CAT SLEEPS.", " ", "12"]
    lines += ["the <i>old</i> dog " * n for n in (9, 30, 70)]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(server.ask, lines))
    expected = [
        {
            "translatedText": x.text,
            "confidence": pytest.approx(x.confidence, abs=1e-3),
            "doubts": x.doubts,
        }
        for (x,) in transformer.load(run).search(lines)
    ]
    assert answers == [(200, one) for one in expected]
    assert "Compiling" in server.log.read_text() and server.since_start() == ""


def test_lists_line_ends_alternatives_and_html(server, run):
    model = transformer.load(run)
    best, *others = [one.text for one in model.search([DOG], n_best=3)[0]]
    _, found = server.ask([DOG, f"{DOG}\r\n\n{DOG}\n", ""], alternatives=2, source="auto")
    assert found["translatedText"] == [best, f"{best}\r\n\n{best}\n", ""]
    assert found["alternatives"] == [others, [f"{x}\r\n\n{x}\n" for x in others], []]
    assert [one["language"] for one in found["detectedLanguage"]] == ["en"] * 3
    assert len(server.ask(DOG, alternatives=99)[1]["alternatives"]) == 3
    page = f'<p title="{DOG}">The <b>dog</b> sleeps.</p><pre>{DOG} &lt;script&gt;</pre>'
    assert server.ask([page, "<br>", DOG], format="html")[1]["translatedText"] == [
        *(model.translate_document(page, "html"), "<br>", HUND)
    ]
    assert server.since_start() == ""


def test_prose_that_a_page_keeps_is_doubted(server):
    _, answer = server.ask(f"<p>{DOG}</p><svg><text>{DOG}</text></svg>", format="html")
    assert "not translated" in answer["doubts"] and answer["confidence"] < 0.5


def test_each_kind_of_form_is_read(server):
    fields, text = {"source": "en", "target": "de", "q": "{ö} ❤"}, "{ö} ❤"
    parts = "".join(
        f'--b\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n'
        for k, v in fields.items()
    )
    plain = "application/x-www-form-urlencoded"
    for answer in (
        server.send(urllib.parse.urlencode(fields), plain),
        server.send(f"source=en&target=de&q={text}".encode(), plain),
        server.send(f"{parts}--b--\r\n".encode(), "multipart/form-data; boundary=b"),
        server.send("", plain, f"/translate?{urllib.parse.urlencode(fields)}"),
    ):
        assert answer[0] == 200 and answer[1]["translatedText"] == text
    assert server.since_start() == ""


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"q": ""}, "missing q parameter"),
        ({"target": None}, "missing target parameter"),
        ({"q": [DOG, 5]}, "must be text"),
        ({"q": "\ud800"}, "must be text"),
        ({"target": "fr"}, "fr is not supported"),
        ({"source": "de", "target": "en"}, "not available as a target language"),
        ({"format": "pdf"}, "pdf format is not supported"),
        ({"alternatives": "many"}, "not a number"),
        ({"q": [DOG, "a" * 3001]}, "(3001) exceeds text limit (3000)"),
        ({"q": ["a" * 3000] * 21}, "(63000) exceeds text limit (60000)"),
        ({"q": [DOG] * 1001}, "(1001) exceeds text limit (1000)"),
        ({"q": "<p", "format": "html"}, "never ends"),
    ],
)
def test_a_bad_request_gets_libretranslates_error(server, fields, message):
    status, answer = server.ask(**{"q": DOG} | fields)
    assert status == 400 and list(answer) == ["error"] and message in answer["error"]


def test_broken_requests_and_clients_that_hang_up_disturb_no_other(server):
    for body in ("{", "[1]", b"\xff", "[" * 9999):
        assert server.send(body) == (400, {"error": "Invalid JSON format"})
    assert server.send(b"q=\xff", "application/x-www-form-urlencoded")[0] == 400
    assert server.send("--b\r\nsecret", "multipart/form-data; boundary=b")[0] == 400
    assert server.send("", **{"Content-Length": str(10**9)})[0] == 413
    assert server.send(iter([b" " * 400_000] * 2))[0] == 413
    assert server.send("", method="GET") == (405, {"error": "Method Not Allowed"})
    assert server.send("{}", Host="example.org")[0] == 403
    assert server.send("{}", Host="example.org//localhost")[0] == 403
    assert server.send("{}", Origin="https://example.org")[0] == 403
    assert server.send("{}", Origin="http://localhost:8000")[0] == 400
    body = json.dumps({"q": [DOG] * 50, "source": "en", "target": "de"})
    head = "POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    whole = f"{head}Content-Length: {len(body)}\r\n\r\n{body}"
    for sent in (whole, whole[:-9], "nonsense\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(sent.encode())
    assert server.ask(DOG)[1]["translatedText"] == HUND and server.since_start() == ""


def test_sigterm_finishes_what_is_under_way_and_what_waits(server):
    """It ends the server, so it is the last that uses it."""
    with ThreadPoolExecutor(9) as clients:
        asked = [clients.submit(server.ask, [f"{DOG}\n" * 150]) for _ in range(9)]
        while not any(one.done() for one in asked):
            time.sleep(0.01)
        server.process.send_signal(signal.SIGTERM)
        answers = [one.result() for one in asked]
    assert {status for status, _ in answers} == {200}
    assert all(x["translatedText"] == [f"{HUND}\n" * 150] for _, x in answers)
    assert server.process.wait(60) == 0


@pytest.mark.slow
def test_several_models_behind_a_key(run, tmp_path):
    flags = [f"--model={run}", f"--model={run}", "--target_language=de", "--target_language=nl"]
    with serving(tmp_path, *flags, TRANSFORMER_API_KEY=KEY) as server:
        client = LibreTranslateAPI(f"http://127.0.0.1:{server.port}", KEY)
        assert client.languages()[0]["targets"] == ["de", "nl"]
        assert client.translate(DOG, "en", "nl") == HUND
        assert server.ask(DOG)[0] == 400
        assert server.ask(DOG, api_key="ü") == (403, {"error": "Invalid API key"})
        assert KEY not in server.log.read_text()
