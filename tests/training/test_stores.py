"""Work directories in an object store, and on mounts that lag or cannot rename folders."""

import errno
import os
import re
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from tests import bucket as stand_in
from tests.helpers import TINY_FLAGS, own_files
from tests.training import processes
from transformer import InputError
from transformer.runtime import files, user_files
from transformer.storage import arrays, locks, runs
from transformer.storage.checkpoints import Checkpoints
from transformer.storage.runs import Run
from transformer.storage.writer import Writer


@pytest.fixture(scope="module")
def bucket():
    assert "gcsfs" not in sys.modules, "it would not see the stand-in's settings"
    with stand_in.served() as bucket, pytest.MonkeyPatch.context() as patch:
        for name, value in bucket.environment.items():
            patch.setenv(name, value)
        import fsspec.config

        fsspec.config.set_conf_env(fsspec.config.conf)
        yield bucket


def tree(step):
    return {"params": {"w": np.full(9, step, np.float32)}}


@pytest.mark.slow
def test_a_corpus_a_run_and_its_outputs_may_all_be_urls(bucket, cli, corpus, tmp_path):
    own_files(tmp_path, corpus)
    for name in ("train.en", "train.de"):
        bucket.put(f"text/{name}", (tmp_path / name).read_bytes())
    bucket.put("text/list.toml", b'[a]\ntrain_source = "train.en"\ntrain_target = "train.de"\n')
    command = ["train", "--config=text", *TINY_FLAGS, "--config.train.steps=2"]
    places = {
        "gs://bucket/run/": ["--config.data.corpora=gs://bucket/text/list.toml"],
        f"file://{tmp_path}/a%20b": [
            x.replace("=/", "=file:///") for x in own_files(tmp_path, corpus)
        ],
    }
    for workdir, flags in places.items():
        code, _, err = cli(*command, "--workdir", workdir, *flags)
        assert code == 0, err
    assert processes.state("gs://bucket/run") == processes.state(tmp_path / "a b")
    assert processes.rows("gs://bucket/run") == processes.rows(tmp_path / "a b")
    assert "run/checkpoints/2/commit_success.txt" in bucket.objects

    assert cli("export", "--model=gs://bucket/run", "--output=gs://bucket/exported")[0] == 0
    expected = cli("decode", "--model", tmp_path / "a b", "--input", tmp_path / "train.en")[1]
    flags = ["--input=gs://bucket/text/train.en", "--output=gs://bucket/out"]
    assert cli("decode", "--model=gs://bucket/exported", *flags)[0] == 0
    assert bucket.objects["out"].decode() == expected and expected.count("\n") == 60

    usual = {"--model": "run", "--input": "text/train.en", "--output": "out"}
    for change, cause in (
        ({"--model": "none"}, "no directory gs://bucket/none"),
        ({"--input": "none"}, "Cannot read gs://bucket/none: No such file"),
        ({"--output": "text/train.en"}, "is also an input"),
    ):
        flags = [f"{flag}=gs://bucket/{name}" for flag, name in (usual | change).items()]
        code, _, err = cli("decode", *flags)
        assert code == 2 and cause in err


def test_after_every_change_to_a_store_its_newest_checkpoint_is_whole(bucket, caplog):
    """Each state that the store passes through is one that a kill could leave."""
    saved, states = Checkpoints(files.locate("gs://bucket/steps")), []
    saved.save(1, tree(1), {}, keep=1)
    bucket.on_change = lambda *_: states.append(dict(bucket.objects))
    saved.save(2, tree(2), {}, keep=1)
    bucket.on_change, found = lambda *_: None, []
    for bucket.objects in states:
        step, trees, _ = saved.newest(tree(0))
        assert trees["params"]["w"][0] == step
        found.append(step)
    assert found == sorted(found) and found.count(1) > 5 < found.count(2) and not caplog.text
    bucket.objects = states[3]
    saved.rewind(1, "damaged")
    assert [path.name for path in saved.directory.glob("*")] == ["1"]

    bucket.refused = "params"
    with pytest.raises(ConnectionError, match="Cannot copy gs://bucket/steps/1"):
        saved.newest(tree(0))
    bucket.refused = "^$"


def test_a_folder_that_outlives_its_objects_is_no_checkpoint(bucket, monkeypatch):
    monkeypatch.setattr(bucket, "keeps_folders", True)
    saved = Checkpoints(files.locate("gs://bucket/kept/best"))
    saved.save(1, tree(1), {}, keep=1)
    for name in ("6.orbax-checkpoint-tmp-in-place", "6/params/half"):  # What a kill leaves.
        bucket.put(f"kept/best/{name}", b"")
    saved.rewind(1, "superseded")
    assert [path.name for path in saved.directory.glob("*")] == ["1", "6"] and saved.steps() == [1]
    for step in (3, 6):
        saved.save(step, tree(step), {}, keep=1)
        assert saved.steps() == [step] and saved.newest(tree(0)).trees["params"]["w"][0] == step
    files.remove_directory(saved.directory)
    Run("gs://bucket/kept").check_usable()


def test_a_second_trainer_is_refused_but_not_for_a_dead_one(bucket, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(locks, "_RENEWAL", 0.02)
    directory, lease = files.locate("gs://bucket/locked"), f"locked/{locks.LEASE}"
    with locks.locked(directory):
        code, _, err = cli("train", "--config=quickstart", f"--workdir={directory}")
        assert code == 2 and "Another process is training in gs://bucket/locked" in err
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # As on another host.
        with pytest.raises(InputError, match="Another process"), locks.locked(directory):
            pass
    assert lease not in bucket.objects

    monkeypatch.setattr(locks, "_RENEWAL", 1.0)
    for name, expiry in (("a" * 32, 600), ("b" * 32, 0.1)):
        locks._token("a" * 32).touch()  # The first died on this host, so nobody waits for it.
        bucket.put(lease, f"{name} 7".encode())
        monkeypatch.setattr(locks, "_EXPIRY", expiry)
        with locks.locked(directory) as check:
            check()
            bucket.put(lease, b"another 0")
            with pytest.raises(InputError, match="Another process"):
                check()
        assert bucket.objects[lease] == b"another 0"


def test_a_refused_listing_is_not_taken_for_an_empty_folder(bucket, monkeypatch):
    bucket.put("listed/1/file", b"")
    monkeypatch.setattr(bucket, "lists", False)
    folder = files.locate("gs://bucket/listed")
    for ask in (Checkpoints(folder).steps, folder.is_dir, folder.exists):
        with pytest.raises(OSError, match="Forbidden"):
            ask()


def test_a_folder_that_a_console_made_holds_nothing_else(bucket):
    for name in ("made/", "made/made/", "made/a"):
        bucket.put(name, b"")
    folder = files.locate("gs://bucket/made")
    assert sorted(folder.glob("*")) == [folder / "a", folder / "made"]
    assert (folder / "made").is_dir() and not (folder / "made").glob("*")


def test_removing_a_folder_takes_its_name_literally(bucket):
    for name in ("named/a[1]/b/c", "named/a1/b/c", "named/a[1]0/b"):
        bucket.put(name, b"")
    files.remove_directory(files.locate("gs://bucket/named/a[1]"))
    assert {x for x in bucket.objects if "named" in x} == {"named/a1/b/c", "named/a[1]0/b"}


def test_rows_that_a_store_refuses_are_written_with_the_next(bucket, monkeypatch):
    path, writer, refused = files.locate("gs://bucket/rows"), Writer(), threading.Event()
    append = files.append

    def refuse_once(*arguments):
        monkeypatch.setattr(files, "append", append)
        refused.set()
        raise OSError(errno.EIO, "Forbidden")

    monkeypatch.setattr(files, "append", refuse_once)
    writer.append(path, "1\n")
    assert refused.wait(60)
    writer.append(path, "2\n")
    writer.close()
    assert bucket.objects["rows"] == b"1\n2\n"


def test_a_mistyped_bucket_loses_no_work(bucket, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot write in gs://typo/run"):
        Run("gs://typo/run").check_usable()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(OSError) as error, files.replacing(files.locate("gs://typo/a")) as stream:
        stream.write(b"work")
    (kept,) = tmp_path.iterdir()
    assert kept.read_bytes() == b"work" and f"kept as {kept}" in str(error.value)


def test_an_object_that_is_written_again_at_once_is_downloaded_again(bucket):
    for content in (b"one", b"two"):
        bucket.put("again", content)
        assert user_files.readable("gs://bucket/again").read_bytes() == content


def test_a_folder_whose_upload_fails_is_taken_back(bucket, monkeypatch):
    folder = files.locate("gs://bucket/half")
    upload = type(folder).upload
    monkeypatch.setattr(type(folder), "upload", lambda to, x: 1 / (x.name != "a") and upload(to, x))
    with pytest.raises(ZeroDivisionError), files.new_directory(folder, last="a") as partial:
        for name in "ab":
            files.write(partial / name, name)
    assert "half/b" in bucket.times and not folder.exists()


@pytest.mark.slow
def test_a_run_in_a_store_survives_kills(bucket, tmp_path):
    flags = ["--config.train.steps=16", "--config.train.log_every=1"]
    flags += ["--config.train.checkpoint_every=3", "--config.train.validate_every=4"]
    command = processes.command(tmp_path, "straight", *flags)
    processes.finish(processes.start(command))
    command[command.index("--workdir") + 1] = "gs://bucket/killed"
    for moment in ("PUT .*run.json", "PUT .*3/average/", "PUT .*best/.*/", r"DELETE .*ts/\d+/"):
        process = processes.start(command)
        bucket.on_change = lambda *x, m=moment, p=process: re.match(m, " ".join(x)) and p.kill()
        processes.finish(process, -9)
    bucket.on_change = lambda *_: None
    assert "Resuming" in processes.finish(processes.start(command))
    for outcome in (processes.state, processes.rows):
        assert outcome("gs://bucket/killed") == outcome(tmp_path / "straight")
    assert not [name for name in bucket.objects if "killed" in name and "tmp" in name]


def test_a_mount_that_cannot_rename_folders(tmp_path, monkeypatch, caplog):
    def refusing(rename):
        def on_the_mount(source, destination):
            if Path(source).is_dir() and Path(source).is_relative_to(tmp_path):
                raise OSError(errno.EMFILE, "Too many open files")  # As gcsfuse says it.
            return rename(source, destination)

        return on_the_mount

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    saved = Checkpoints(tmp_path / "checkpoints")
    for step in (1, 2, 3):
        saved.save(step, tree(step), {}, keep=2)
    (saved.directory / "3" / "notes" / "metadata").write_text("{")
    assert saved.newest(tree(0)).step == 2 and "Falling back" in caplog.text
    saved.rewind(2, "damaged")
    assert sorted(path.name for path in saved.directory.iterdir()) == ["2", "3.damaged"]
    with files.new_directory(tmp_path / "new") as folder:
        files.write(folder / "file", "text")
    assert (tmp_path / "new" / "file").read_text() == "text"


def test_a_follower_waits_for_a_mount_that_lags(tmp_path, monkeypatch):
    run = Run(tmp_path)
    threading.Timer(0.3, (tmp_path / "run.json").touch).start()
    assert not run.exists() and run.shows(run.exists)
    monkeypatch.setattr(runs, "_LONGEST_LAG", 0.1)
    assert not run.shows(run.has_begun)


def test_saving_returns_at_once_and_later_writes_keep_their_order(tmp_path, monkeypatch):
    gate, write = threading.Event(), arrays.write
    monkeypatch.setattr(arrays, "write", lambda *x: gate.wait(60) and write(*x))
    saved, writer, trees = Checkpoints(tmp_path / "checkpoints"), Writer(), tree(1)
    saved.save(1, trees, {}, keep=1, writer=writer)
    writer.append(tmp_path / "rows", "1\n")
    trees["params"]["w"] += 1  # As the next step would.
    assert not saved.steps() and not (tmp_path / "rows").exists()
    gate.set()
    writer.wait()
    assert saved.newest(trees).trees["params"]["w"][0] == 1

    def fail(*_):
        gate.wait(60)
        raise OSError(errno.ENOSPC, "No space left on device")

    gate.clear()
    monkeypatch.setattr(arrays, "write", fail)
    saved.save(2, trees, {}, keep=1, writer=writer)
    writer.append(tmp_path / "rows", "2\n")
    gate.set()
    with pytest.raises(OSError, match="Cannot save .*the disk is full"):
        writer.close()
    assert (tmp_path / "rows").read_text() == "1\n" and saved.steps() == [1]


@pytest.mark.parametrize("name", ["https://host/a", "gs:/bucket/a", "gs://", "file://host/a"])
def test_other_urls_are_not_taken_for_folders(name):
    with pytest.raises(InputError, match="is a URL"):
        files.locate(name)
