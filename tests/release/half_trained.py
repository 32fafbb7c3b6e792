"""Makes a release's half-trained runs, and records how that release decodes and resumes them.

Run it from an empty directory, with the release's checkout on PYTHONPATH:

    python PATH/TO/half_trained.py PATH/TO/COMMIT
"""

import json
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import transformer
from transformer import cli
from transformer.data.corpora import synthetic
from transformer.training import optimizer

STOP = 60
_ALL = "model.dtype=float32 train.steps=120 train.batch_tokens=256 train.validate_every=40"
_ALL += " train.log_every=10 train.keep_checkpoints=1 train.cpu_devices=1 decode.max_length=12"
_ALL += " optimizer.warmup_steps=5 optimizer.learning_rate=0.03"
_NEW = "model.width=16 model.heads=2 model.feed_forward_width=24 model.encoder_layers=1"
_NEW += " model.decoder_layers=1 data.vocab_size=340"
_FILES = "data.train_source=en data.train_target=de"
# The last two start from the first, which is then half trained.
RUNS = {
    "auto": ("auto", f"{_NEW} data.train_table=noisy.tsv data.valid_table=valid.tsv"),
    "corpora": ("text", f"{_NEW} data.corpora=list.toml decode.tag=<2de>"),
    "lora": ("text", f"{_FILES} train.init_from=auto train.lora_rank=2"),
    "student": ("text", f"{_NEW} {_FILES} data.teacher=auto"),
}
_LIST = """[german]
train_source = "en"
train_target = "de"
tag = "<2de>"
[english]
train_source = "de"
train_target = "en"
tag = "<2en>"
"""


def main(output):
    pairs, runs = synthetic.generate(150, 0, 0).train, {}
    # With copies, duplicates, and pairs that validation has too.
    noisy = [*pairs, *((line, line) for line in pairs.sources[:40]), *list(pairs)[:40]]
    texts = {"en": pairs.sources, "de": pairs.targets, "list.toml": _LIST.splitlines()}
    for name, rows in (("noisy.tsv", noisy), ("valid.tsv", noisy[130:150])):
        texts[name] = map("\t".join, [("en", "de"), *rows])
    for name, lines in texts.items():
        Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")

    def stopping(config, step, progress, real=optimizer.learning_rate):
        if step == STOP:
            signal.raise_signal(signal.SIGINT)
        return real(config, step, progress)

    for name, (preset, own) in RUNS.items():
        command = ["train", f"--config={preset}", f"--workdir={name}"]
        command += [f"--config.{setting}" for setting in f"{_ALL} {own}".split()]
        with mock.patch.object(optimizer, "learning_rate", stopping):
            assert cli.main(command) == 130
        shutil.rmtree(Path(name, "tensorboard"))
        lines = pairs.sources[:2]
        decoded = {
            weights: [
                [found[0].text, found[0].score]
                for found in transformer.load(name, weights=weights).search(lines)
            ]
            for weights in ("best", "average", "last")
        }
        shutil.copytree(name, "half")
        assert cli.main(command) == 0
        log = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())
        losses = [[row["step"], row.get("loss") or row["valid_loss"]] for row in log]
        runs[name] = {"command": command, "lines": lines, "decoded": decoded, "losses": losses}
        shutil.rmtree(name)
        Path("half").rename(name)
    Path("expected.json").write_text(json.dumps(runs), encoding="utf-8")
    for note in Path().rglob("commit_success.txt"):  # Orbax names the directory that it wrote to.
        note.write_text(note.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.make_archive(str(output / "runs"), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
