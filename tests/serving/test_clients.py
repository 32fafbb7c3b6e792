"""Replays what Weblate, Discourse and Mastodon send, and reads the answers as they do.

The server has no model for German. Its one model is served as Brazilian Portuguese and as
Traditional Chinese, so only the memory and the glossary tell the two directions apart.
"""

import json
import shutil
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving.running import serving
from transformer.storage.runs import Run

DOG, HUND = "The dog sleeps.", "Der Hund schläft."
FRENCH = "Le chien dort dans le jardin depuis ce matin."
PORTUGUESE = "O cachorro está dormindo no jardim desde a manhã."
KEY = "s3cret"
GLOSSARY = "en\tpt-BR\nhorse\tVogel\n"


def write_catalogue(folder, language, pairs):
    entries = {"": f"Language: {language}\\nContent-Type: text/plain; charset=UTF-8\\n"} | pairs
    text = "\n".join(f'msgid "{key}"\nmsgstr "{value}"\n' for key, value in entries.items())
    (folder / "po" / f"{language}.po").write_text(text, encoding="utf-8")


@pytest.fixture(scope="module")
def folder(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    run = Run(shutil.copytree(trained_run, folder / "run"))
    run.save_config(run.config().replace({"model.max_length": 64, "decode.batch_size": 1}))
    (folder / "po").mkdir()
    pairs = {
        "Save": "Salvar",
        "Delete %d files": "Excluir %d arquivos",
        "Go\\non": "Vá\\nem frente",
    }
    write_catalogue(folder, "pt_BR", pairs)
    write_catalogue(folder, "zh_CN", {"Save": "保存", "Quit": "退出"})
    write_catalogue(folder, "zh_TW", {"Save": "儲存"})
    (folder / "terms.tsv").write_text(GLOSSARY)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = [f"--model={folder / 'run'}"] * 2
    flags += ["--target_language=pt_BR", "--target_language=zh_TW"]
    flags += [f"--memory={folder / 'po'}", f"--glossary={folder / 'terms.tsv'}"]
    flags += ["--max_characters=900", "--max_requests=2"]
    with serving(folder, *flags, TRANSFORMER_API_KEY=KEY) as running:
        yield running


def ask(server, q, target="pt-BR", **fields):
    status, answer = server.ask(q, target=target, api_key=KEY, **fields)
    assert status == 200, answer
    return answer


def listed(server):
    return server.send(None, path="/languages", method="GET")[1]


def test_weblates_check_of_a_new_service_passes_and_no_other_text_is_answered(server):
    assert ask(server, ["test"], "de")["translatedText"] == ["Test"]
    assert ask(server, "test", "de")["translatedText"] == "Test"
    assert "de" not in [language["code"] for language in listed(server)]
    for q, target in ((["test", DOG], "de"), (["tests"], "de"), (DOG, "de"), (["test"], "fr")):
        refusal = {"error": f"{target} is not supported"}
        assert server.ask(q, target=target, api_key=KEY) == (400, refusal)
    assert server.ask(["test"], api_key="wrong")[0] == 403


@pytest.mark.parametrize(
    ("language", "expected"),
    [("pt_BR", "Salvar"), ("pt", "Salvar"), ("zh_Hant", "儲存"), ("zh_Hans", None), ("de", None)],
)
def test_weblate_finds_its_languages(server, language, expected):
    """Weblate tries its code with hyphens, and then with ever fewer parts."""
    parts, codes = language.split("_"), [each["code"] for each in listed(server)]
    tried = ["-".join(parts[:count]) for count in range(len(parts), 0, -1)]
    target = next((code for code in tried if code in codes), None)
    assert (target and ask(server, ["Save"], target)["translatedText"][0]) == expected


def test_codes_match_in_any_spelling_but_not_across_scripts(server):
    for source, target in (("en-US", "pt_BR"), ("EN_gb", "pt-PT"), ("eng", "pb")):
        assert ask(server, "Save", target, source=source)["translatedText"] == "Salvar"
    assert ask(server, "Save", "zh_HK")["translatedText"] == "儲存"
    assert ask(server, "Quit", "zh_HK")["translatedText"] != "退出"
    for target in ("zh", "zh-Hans", "zh_CN"):
        assert server.ask("Save", target=target, api_key=KEY)[0] == 400


def test_weblates_batches_and_bursts_are_answered(server):
    longest = DOG.ljust(900)
    translations = ask(server, [longest] * 20)["translatedText"]
    assert [text.strip() for text in translations] == [HUND] * 20
    assert server.ask([DOG, f"{longest} "], target="pt", api_key=KEY)[0] == 400
    with ThreadPoolExecutor(24) as clients:
        answers = list(clients.map(lambda _: ask(server, [DOG])["translatedText"], range(24)))
    assert answers == [[HUND]] * 24


def test_weblates_placeholders_survive_and_find_the_memorys_entry(server):
    sent = ["Delete [X7X] files", "The [X1X]dog[X12X] sees [X25X]."]
    remembered, translated = ask(server, sent)["translatedText"]
    assert remembered == "Excluir [X7X] arquivos"
    assert [translated.count(f"[X{offset}X]") for offset in (1, 12, 25)] == [1, 1, 1]


def test_a_message_of_several_lines_is_found_in_the_memory(server):
    assert ask(server, "Go\non")["translatedText"] == "Vá\nem frente"
    sent = [DOG, "Go\non", f"Save\n{DOG}"]
    assert ask(server, sent)["translatedText"] == [HUND, "Vá\nem frente", f"Salvar\n{HUND}"]


def as_discourse(server, path, **fields):
    body = urllib.parse.urlencode({"api_key": KEY} | fields)
    return server.send(body, "application/x-www-form-urlencoded", path)


def test_discourse_detects_and_then_translates(server):
    codes = [language["code"] for language in listed(server)]
    status, (best, *_) = as_discourse(server, "/detect", q=DOG)
    assert status == 200 and best["language"] == "en" and 50 < best["confidence"] <= 100
    assert {"en", "pt"} <= set(codes)  # It calls Brazilian Portuguese "pt".
    post = {"q": f"<p>{DOG}</p>", "source": "en", "format": "html"}
    _, answer = as_discourse(server, "/translate", **post, target="pt")
    assert answer["translatedText"] == f"<p>{HUND}</p>"
    # It asks for this on behalf of a reader whose locale is en_GB.
    assert as_discourse(server, "/translate", **post, target="en")[1]["translatedText"] == post["q"]
    assert as_discourse(server, "/detect", q=FRENCH)[1][0]["language"] == "fr"
    assert as_discourse(server, "/detect", q=PORTUGUESE)[1][0]["language"] in codes
    assert as_discourse(server, "/detect", q="")[0] == 400
    assert as_discourse(server, "/detect", q="a" * 901)[0] == 400
    assert as_discourse(server, "/detect", q=DOG, api_key="wrong")[0] == 403


@pytest.mark.parametrize(("format", "frame"), [("text", "{}"), ("html", '<p class="the">{}</p>')])
def test_only_text_in_the_source_language_goes_through_the_model(server, format, frame):
    texts = [frame.format(text) for text in (DOG, PORTUGUESE, FRENCH, "12")]
    answer = ask(server, texts, source="auto", format=format)
    assert answer["translatedText"] == [frame.format(HUND), *texts[1:]]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["en", "pt-BR", "fr", "en"]
    assert answer["doubts"][1:3] == [[], ["not translated"]]
    assert answer["confidence"][1:3] == [1, 0]
    status, refusal = server.ask(texts[2], source="auto", target="pt", format=format, api_key=KEY)
    assert status == 400 and "from fr" in refusal["error"]


MASTODON_ITEMS = [
    '<a href="https://m.example/tags/cat" class="mention hashtag" rel="tag">#<span>cat</span></a>',
    '<span class="h-card"><a href="https://m.example/@bird" class="u-url mention">'
    "@<span>bird</span></a></span>",
    '<a href="https://www.example.org/the/old/man/sees/a/small/cow" rel="nofollow noopener">'
    '<span class="invisible">https://www.</span><span class="ellipsis">'
    'example.org/the/old/man/sees/a</span><span class="invisible">/small/cow</span></a>',
    '<span translate="no">:cat:</span>',
]


@pytest.mark.parametrize("item", MASTODON_ITEMS, ids=["hashtag", "mention", "link", "emoji"])
def test_mastodons_posts_keep_their_hashtags_mentions_and_links(server, item):
    targets = {language["code"]: language["targets"] for language in listed(server)}
    assert {"pt-BR", "zh-TW"} <= set(targets["en"])
    texts = [f"<p>{DOG} {item}</p><p>The dog sees {item}.<br />{item}</p>", DOG]
    body = {"q": texts, "source": "auto", "target": "pt-BR", "format": "html", "api_key": KEY}
    _, answer = server.send(json.dumps(body))
    post, content_warning = answer["translatedText"]
    assert post.count(item) == 3 and "Hund" in post and content_warning == HUND
    assert [each["language"] for each in answer["detectedLanguage"]] == ["en", "en"]


def test_a_glossary_gives_what_decoding_gives_in_its_own_language_only(server, translator):
    lines = ["The horse sleeps.", DOG, "The horse, " * 5 + "the horse."]
    expected = translator.translate(lines, glossary={"horse": "Vogel"})
    assert ask(server, lines, alternatives=2)["translatedText"] == expected
    assert [text.count("Vogel") for text in expected] == [1, 0, 6]
    assert ask(server, lines[0], "zh-TW")["translatedText"] == "Das Pferd schläft."


def test_changed_files_are_used_at_once_and_nothing_is_compiled(server, folder):
    write_catalogue(folder, "zh_TW", {"Save": "存檔", "The cat sleeps.": "Die Kuh schläft."})
    (folder / "terms.tsv").write_text(f"{GLOSSARY}cow\tKatze\n")
    assert ask(server, ["Save", "The old cat sleeps."], "zh-TW")["translatedText"][0] == "存檔"
    assert "Katze" in ask(server, "The cow sleeps.")["translatedText"]
    (folder / "po" / "zh_TW.po").write_text('msgid "Save"\nnonsense\n')
    assert ask(server, "Save", "zh-TW")["translatedText"] == "存檔"
    assert "earlier" in server.since_start() and "Compiling" not in server.since_start()
