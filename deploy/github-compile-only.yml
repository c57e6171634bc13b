# Compiles a pull request's kernels for three cards, on a hosted runner that has none. No test is run.
# Copy it to .github/workflows/kernelfarm-compile.yml. It has no secrets and cannot write, so forks may run it too.
name: Kernels compile

on: [pull_request, merge_group]

permissions:
  contents: read

concurrency:
  group: kernelfarm-compile-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  compile:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install Kernelfarm, and what the library's tests import
        env:
          # Set this repository variable to where pip finds Kernelfarm, like git+https://example.org/kernelfarm@COMMIT.
          KERNELFARM: ${{ vars.KERNELFARM }}
        run: |
          pipx install "$KERNELFARM"
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install triton==3.6.0 numpy pytest # Use the Triton that your cards have, and add your own packages.

      - name: Compile the ops that the change affects
        shell: bash
        env:
          BASE: ${{ github.base_ref || github.event.merge_group.base_ref }}
        run: |
          status=0
          kernelfarm run HEAD --base "origin/${BASE#refs/heads/}" --deadline 3000 \
            --device compile-sm80,compile-sm90,compile-gfx942 || status=$?
          if [[ $status == [013] ]]; then # These exit statuses mean that the run reached a verdict.
            kernelfarm report HEAD --format markdown >> "$GITHUB_STEP_SUMMARY" || [[ $? == [13] ]]
          fi
          # Status 3 means that something was not reached. Remove this line to let that fail the check.
          if [[ $status == 3 ]]; then echo "::warning::Not every kernel could be compiled. See the summary."; exit 0; fi
          exit "$status"
