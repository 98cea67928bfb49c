name: CI
on:
  push: { branches: [main] }
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    # Some tests need Debian's own packages.
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git make
      # The upgrade tests take the last release out of the history.
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      - run: make test-all
      - run: make test-faults
      - run: make test-odd
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: make image
      - run: docker run --rm "lapse:$(jq -r .version package.json)" demo
