name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/joiner
            ~/.cargo/registry
          key: test-${{ hashFiles('Cargo.lock', 'e2e/tools', 'e2e/localstack/requirements.txt') }}
          restore-keys: test-
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # The runner is not root, so the install under a kubelet is left out. The kind workflow covers the chart.
      - run: .ci/run
