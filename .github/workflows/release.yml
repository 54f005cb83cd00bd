# Pushing a tag such as v0.1.0 creates a draft release with a wheel and a binary for each platform.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    defaults: { run: { shell: bash } }
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.13
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.100"
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out dist
      - name: Run a project with the wheel
        run: |
          python -m pip install dist/*.whl
          [[ $GITHUB_REF_TYPE != tag || $(envgrid --version) == "envgrid ${GITHUB_REF_NAME#v}" ]]
          cp -R envs/demo "$RUNNER_TEMP/demo"
          envgrid -C "$RUNNER_TEMP/demo" run
      - name: Archive the binary
        run: |
          mkdir archive
          python -m zipfile --extract dist/*.whl wheel
          cp wheel/*.data/scripts/envgrid* LICENSE-* README.md archive
          chmod +x archive/envgrid*
          tar -czf "envgrid-$TARGET.tar.gz" -C archive .
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: |
            dist/*.whl
            envgrid-*.tar.gz

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: { merge-multiple: true }
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mv dist/*.whl .
          sha256sum envgrid-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes envgrid-* SHA256SUMS
