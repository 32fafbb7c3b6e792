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
from transformer import cli, optimizer
from transformer.data import synthetic

STOP = 60
_ALL = "model.width=16 model.decoder_layers=1 model.dtype=float32 data.vocab_size=340"
_ALL += " train.steps=120 train.batch_tokens=256 train.validate_every=40 train.log_every=10"
_ALL += " train.keep_checkpoints=1 train.cpu_devices=1 optimizer.warmup_steps=5"
_ALL += " optimizer.learning_rate=0.03 decode.max_length=12"
_BLOCKS = "model.heads=2 model.feed_forward_width=24"
RUNS = {
    "muon": ("multi30k", f"{_BLOCKS} model.encoder_layers=1 data.train_table=pairs.tsv"),
    "lstm": ("multi30k_lstm", "optimizer.name=adam data.train_source=en data.train_target=de"),
    "language_model": ("language_model", f"{_BLOCKS} model.max_length=64 data.train_target=de"),
}


def main(output):
    pairs, runs = synthetic.generate(150, 0, 0).train, {}
    rows = [("en", "de"), *pairs]
    texts = {"en": pairs.sources, "de": pairs.targets, "pairs.tsv": map("\t".join, rows)}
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
        lines = ["Die", "Heute sieht"] if name == "language_model" else pairs.sources[:2]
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
