name: Gate the model
on: pull_request

permissions:
  contents: read

env:
  RECORDS: sample_data/records.jsonl
  LABELS: sample_data/labels.jsonl

jobs:
  score:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install .
      - run: clef score "$RECORDS" --shard ${{ matrix.shard }}/2 -o preds.${{ matrix.shard }}.jsonl
      - uses: actions/upload-artifact@v7
        with:
          name: preds-${{ matrix.shard }}
          path: preds.${{ matrix.shard }}.jsonl

  gate:
    needs: score
    if: ${{ !cancelled() }} # a skipped job would count as passed; without all its shards, eval fails
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          pattern: preds-*
          merge-multiple: true
      - run: clef eval <(cat preds.*.jsonl) "$LABELS" --min accuracy=0.8 --max ece=0.15 --format markdown >> "$GITHUB_STEP_SUMMARY"
