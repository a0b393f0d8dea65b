name: Bisect

on:
  workflow_dispatch:
    inputs:
      start_commit:
        description: The PyTorch commit where all is well
        required: true
      end_commit:
        description: The PyTorch commit where it is not
        required: true
      userbenchmark:
        description: test_bench, or the name of a folder in userbenchmark/
        required: true
        default: test_bench
      userbenchmark_args:
        description: Its arguments
        required: true
        default: llama_v2_7b_16h -d cuda -t eval --accuracy

permissions:
  contents: read

jobs:
  bisect:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 2880
    env:
      STATE_DIR: /var/lib/benchhound
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Update the clones, which benchhound only reads
        run: |
          for clone in "$STATE_DIR"/repos/*/; do
            git -C "$clone" pull --ff-only
            git -C "$clone" submodule update --init --recursive
          done

      - uses: ./.github/actions/benchhound
        with:
          script: bisection
          start_commit: ${{ inputs.start_commit }}
          end_commit: ${{ inputs.end_commit }}
          userbenchmark: ${{ inputs.userbenchmark }}
          userbenchmark_args: ${{ inputs.userbenchmark_args }}
          python: ${{ env.STATE_DIR }}/env
          torch_repos_path: ${{ env.STATE_DIR }}/repos
          state_dir: ${{ env.STATE_DIR }}
          max_time: 40h
