# Copy to .github/workflows/autoscaling.yaml. It needs no AWS account and no secret.
name: autoscaling

on:
  pull_request:
    paths: [cluster/**, scenarios/**]

permissions:
  contents: read

env:
  # Set these two repository variables to Tenon's git URL and to the commit that you run.
  TENON_REPOSITORY: ${{ vars.TENON_REPOSITORY }}
  TENON_REVISION: ${{ vars.TENON_REVISION }}

jobs:
  kind:
    # This image has Docker, kind, Helm and rustup.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4

      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/tenon
          key: tenon-ubuntu-24.04-${{ env.TENON_REVISION }}
      - name: Build Tenon, once for each revision
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --git "$TENON_REPOSITORY" --rev "$TENON_REVISION" tenon
      # Saved now, so that a failing scenario does not cost another build.
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cargo/bin/tenon
          key: ${{ steps.cache.outputs.cache-primary-key }}

      - name: Every pod fits some pool
        run: tenon plan -f cluster
      - name: The pods get nodes when the cloud misbehaves
        run: tenon chaos run --cluster kind --report report -f cluster scenarios

      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
