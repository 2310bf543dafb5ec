name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint-and-test:
    runs-on: ubuntu-24.04
    # The set-up script installs Debian 12's packages, and the linters' findings depend on their versions.
    container:
      image: debian:12
      # Ray's object store needs more shared memory than a container's default.
      options: --init --shm-size=2g
    timeout-minutes: 60
    steps:
      - name: Install what the checkout and the set-up script need
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends bzip2 ca-certificates git make python3
      - uses: actions/checkout@v4
      - name: Install micromamba, which fetches the tests' S3 server
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
