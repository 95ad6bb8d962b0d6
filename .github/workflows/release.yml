# For a tag such as v0.2.0: builds a wheel for each platform, trains with it, and drafts a release that holds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95

      # Toolkit 12.4 reaches older cards and drivers than 13 does.
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: cuda
          create-args: -c conda-forge cuda-version=12.4 cuda-nvcc cuda-cudart-dev
          init-shell: none
      - if: runner.os == 'Linux'
        run: |
          mkdir "$RUNNER_TEMP/cuda"
          printf '#!/bin/sh\nexec %s "$@"\n' "$MAMBA_ROOT_PREFIX/envs/cuda/bin/nvcc" > "$RUNNER_TEMP/cuda/nvcc"
          chmod +x "$RUNNER_TEMP/cuda/nvcc"
          echo "$RUNNER_TEMP/cuda" >> "$GITHUB_PATH"
          echo "CUDA_ROOT=$(echo "$MAMBA_ROOT_PREFIX"/envs/cuda/targets/*)" >> "$GITHUB_ENV"

      - run: scripts/wheels
      - name: Train from a fresh environment
        run: |
          python3 -m venv "$RUNNER_TEMP/fresh"
          "$RUNNER_TEMP/fresh/bin/pip" install --no-index --find-links target/wheels 'cnn-tui[cuda]'
          "$RUNNER_TEMP/fresh/bin/cnn-tui" train lenet5 --steps 20
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: target/wheels/*.whl

  draft:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
