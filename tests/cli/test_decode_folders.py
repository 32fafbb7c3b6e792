"""What `decode` does with a folder, and with a catalogue that is its own output."""

import gzip
import os

import polib
import pytest

from transformer import Translator
from transformer.cli import common
from transformer.runtime import devices

DOG, HUND = "The dog sleeps.", "Der Hund schläft."
CAT, KATZE = "The cat sleeps.", "Die Katze schläft."


def catalogue(language=""):
    header = f'msgid ""\nmsgstr "Language: {language}\\n"\n\n'
    return f'{header}msgid "{DOG}"\nmsgstr ""\n\nmsgid "Yes"\nmsgstr "Jawohl"\n'


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def contents_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


@pytest.fixture
def decode(cli, translator, monkeypatch, tmp_path_factory):
    """Runs the command, and lists its loads of the model and the lines of each search."""

    def run(input, output, *flags):
        code, _, err = cli("decode", "--model=m", "--input", input, "--output", output, *flags)
        return code, err

    def load_model(*_):
        run.loads += 1
        return translator

    def search(self, lines, **options):
        run.searches.append(list(lines))
        run.during_search()
        return real(self, lines, **options)

    real, run.loads, run.searches, run.during_search = Translator.search, 0, [], lambda: None
    monkeypatch.setattr(common, "load_model", load_model)
    monkeypatch.setattr(Translator, "search", search)
    monkeypatch.setenv("TRANSFORMER_CACHE", str(tmp_path_factory.mktemp("cache")))
    return run


def test_each_file_comes_out_as_it_does_alone_from_one_search(decode, tmp_path):
    documents = {
        "index.md": f"# {DOG}\n\n    code\n",
        "a/b/page.HTML": f"<p>{CAT}</p>\n",
        "a/film.srt": f"1\n00:00:01,000 --> 00:00:02,000\n{DOG}\n",
        "a/notes.txt": f"{CAT}\n\n{DOG}\n",
        "a/empty.md": "",
        "po/app.pot": catalogue(),
        "app.xlf": (
            '<xliff version="1.2"><file source-language="en"><body><trans-unit id="1">'
            f"<source>{CAT}</source></trans-unit></body></file></xliff>"
        ),
        "packed.md.gz": gzip.compress(CAT.encode()),
    }
    others = {"logo.png": b"\x89PNG", "robots.txt": "Disallow: /", "data.txt": "1\t2\n"}
    source = make(tmp_path / "en", documents | others | {".git/a.md": DOG})
    code, err = decode(source, tmp_path / "de")
    assert code == 0 and all(name in err for name in (*others, ".git", "Wrote 8 files"))
    assert decode.loads == 1 and list(map(sorted, decode.searches)) == [[CAT, DOG]]

    written = {path for path in (tmp_path / "de").rglob("*") if path.is_file()}
    for name in documents:
        new_name = name.replace(".pot", ".po")
        assert decode(source / name, tmp_path / "alone" / new_name)[0] == 0
        written.remove(path := tmp_path / "de" / new_name)
        assert path.read_bytes() == (tmp_path / "alone" / new_name).read_bytes()
    assert not written
    assert (tmp_path / "de/a/notes.txt").read_text() == f"{KATZE}\n\n{HUND}\n"


def test_all_faults_are_told_before_the_model_is_loaded(decode, tmp_path):
    source = make(tmp_path / "en", {"a.md": DOG, "b.po": 'msgid "open\n', "z/c.md": b"\xff\xfa"})
    code, err = decode(source, tmp_path / "de")
    assert code == 2 and "b.po" in err and "c.md" in err
    assert not decode.loads and not (tmp_path / "de").exists()


@pytest.mark.parametrize(
    ("input", "output", "message"),
    [
        ("en", "de.po", "--output must be one"),
        ("en", "file", "--output must be one"),
        ("en", "blocked", "is not a folder"),
        ("pictures", "de", "no file left to translate"),
        ("en", "en", "only catalogues are filled in place"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(decode, tmp_path, input, output, message):
    before = {"en/a/b.md": DOG, "file": "mine", "blocked/a": "mine", "pictures/a.png": ""}
    code, err = decode(make(tmp_path, before) / input, tmp_path / output)
    assert code == 2 and message in err
    assert not decode.loads and contents_of(tmp_path) == before


def test_a_second_run_renews_only_its_own_untouched_files(decode, tmp_path):
    names, output = ("fresh.md", "edited.md", "older.md"), make(tmp_path / "de", {"older.md": "A"})
    assert decode(make(tmp_path / "en", dict.fromkeys(names, DOG)), output)[0] == 0
    make(output, {"edited.md": "B"})
    code, err = decode(make(tmp_path / "en", dict.fromkeys(names, CAT)), output)
    assert code == 0 and "(delete it to renew it): edited.md, older.md" in err
    assert contents_of(output) == {"fresh.md": KATZE + "\n", "edited.md": "B", "older.md": "A"}


def test_outputs_inside_the_input_are_not_translated_again(decode, tmp_path):
    make(tmp_path, {"a.md": DOG, "de/mine.md": CAT})
    assert decode(tmp_path, tmp_path / "de")[0] == decode(tmp_path, tmp_path / "de")[0] == 0
    (tmp_path / "de/mine.md").unlink()
    assert decode(tmp_path, tmp_path / "fr")[0] == 0
    assert contents_of(tmp_path).keys() == {"a.md", "de/a.md", "fr/a.md"}


def test_links_are_read_but_never_written_through(decode, tmp_path):
    source = make(tmp_path / "en", {"a.md": DOG, "sub/b.md": DOG})
    outside, output = make(tmp_path / "outside", {"c.md": CAT}), make(tmp_path / "de", {"x": ""})
    links = {"en/c.md": "outside/c.md", "en/loop": "en", "en/gone.md": "gone", "de/sub": "outside"}
    for link, target in (links | {"de/a.md": "outside/new.md"}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    os.mkfifo(source / "pipe.md")
    code, err = decode(source, output)
    assert code == 0 and "gone.md, loop, pipe.md" in err and "link: a.md, sub/b.md" in err
    assert contents_of(outside) == {"c.md": CAT} and (output / "c.md").read_text() == KATZE + "\n"


def test_in_place_only_the_models_language_is_filled(decode, tmp_path):
    before = {f"{code}/LC_MESSAGES/app.po": catalogue(code) for code in ("de", "en", "fr")}
    before |= {"README.md": DOG, "de/LC_MESSAGES/app.pot": catalogue()}
    assert decode(make(tmp_path, before), tmp_path, "--target_language=de")[0] == 0
    after = contents_of(tmp_path)
    assert [name for name in after if after[name] != before.get(name)] == ["de/LC_MESSAGES/app.po"]
    entries = polib.pofile(after["de/LC_MESSAGES/app.po"])
    assert [entry.msgstr for entry in entries] == [HUND, "Jawohl"]


@pytest.mark.parametrize("name", ["", "app.po"])
def test_a_catalogue_that_is_edited_during_the_work_is_kept(decode, tmp_path, name):
    make(tmp_path, {"app.po": catalogue()})
    decode.during_search = lambda: make(tmp_path, {"app.po": "# Mine.\n"})
    assert "changed during the work" in decode(tmp_path / name, tmp_path / name)[1]
    assert contents_of(tmp_path) == {"app.po": "# Mine.\n"}


def test_one_catalogue_is_filled_in_place_but_no_other_document(decode, tmp_path):
    make(tmp_path, {"de.po": catalogue("de"), "a.md": DOG, "a.pot": catalogue()})
    path = tmp_path / "de.po"
    assert decode(path, path, "--memory", path)[0] == 0
    assert [entry.msgstr for entry in polib.pofile(str(path))] == [HUND, "Jawohl"]
    for name, flags in [("a.md", []), ("a.pot", []), ("de.po", ["--format=jsonl"])]:
        assert "is also an input" in decode(tmp_path / name, tmp_path / name, *flags)[1]


def test_an_interrupted_folder_resumes(decode, tmp_path, monkeypatch):
    def interrupt():
        if len(decode.searches) == 2:
            raise KeyboardInterrupt

    source, decode.during_search = make(tmp_path / "en", {"a.md": DOG, "b.md": CAT}), interrupt
    monkeypatch.setattr(devices, "lines_at_once", lambda: 1)
    assert decode(source, tmp_path / "de")[0] == 130 and not (tmp_path / "de").exists()
    assert decode(source, tmp_path / "de")[0] == 0 and decode.searches == [[DOG], [CAT], [CAT]]
    assert contents_of(tmp_path / "de") == {"a.md": HUND + "\n", "b.md": KATZE + "\n"}
