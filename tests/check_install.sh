#!/usr/bin/env bash
# Installs the committed tree from a built wheel and from a git URL, each into a new environment
# outside the checkout, and there trains the quickstart and decodes. Run by `make check-install`.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" source
"$checkout/.venv/bin/python" -m build --wheel --outdir dist source >/dev/null
rm -rf source

for package in dist/*.whl "git+file://$checkout"; do
  echo "== $package"
  "$checkout/.venv/bin/python" -m venv --clear env
  env/bin/pip install --quiet "$package"
  env/bin/transformer train --config quickstart --workdir run --config.train.steps=300
  env/bin/transformer decode --model run --input run/test.en --reference run/test.de --output out.de
  right=$(paste out.de run/test.de | awk -F '\t' '$1 == $2' | wc -l)
  echo "$right of 500 sentences are exactly right"
  test "$right" -ge 400
  rm -rf run
done
