# Builds and tests the sdist and the wheels. For a tag such as v0.1.0 it also publishes them, which
# needs this workflow to be a trusted publisher of the package, with the environment "release".
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/ci.yml

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: make sdist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/shardkeep-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - name: Fetch the sdist, so that the wheels show it to be complete
        uses: actions/download-artifact@v4
        with:
          name: dist-source
          path: ${{ runner.temp }}
      - run: tar -xzf "$RUNNER_TEMP"/shardkeep-*.tar.gz --strip-components=1
      - name: Install micromamba, which fetches the toolchain
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ github.workspace }}/build/bin/micromamba
      - run: pipx run cibuildwheel==4.4.0 --output-dir dist
      - run: pipx run abi3audit==0.0.26 --strict --summary dist/*-abi3-*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/*.whl

  publish:
    if: github.ref_type == 'tag'
    needs: [checks, wheels]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
