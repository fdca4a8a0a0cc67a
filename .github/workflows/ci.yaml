name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # A release runs it on its tag.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests take earlier releases from the history.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Ubuntu keeps user namespaces for root, and git refuses root a clone that another user owns.
      - run: sudo cp -r . /srv/workerpool
      - run: sudo --set-home env "PATH=$PATH" /srv/workerpool/.ci/run
