name: kind
on:
  workflow_dispatch:
  schedule:
    - cron: 17 3 * * 1
  pull_request:
    paths: [Dockerfile, charts/**, config/image/**, e2e/install/**, e2e/localstack/**, e2e/tests/e2e/localstack**]
permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: e2e/install/kind
