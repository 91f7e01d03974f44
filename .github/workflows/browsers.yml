name: Browser conformance

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    strategy:
      fail-fast: false
      matrix:
        channel: [chrome, chrome-beta, chrome-dev, chrome-canary, msedge]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CHANNEL: ${{ matrix.channel }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[browser]" "onnx==1.24.*"
      - name: Install the browser
        run: |
          case "$CHANNEL" in
            chrome-dev) package=google-chrome-unstable ;;
            chrome-canary) package=google-chrome-canary ;;
            *) exec playwright install --with-deps --force "$CHANNEL" ;;
          esac
          curl -fsSLO "https://dl.google.com/linux/direct/${package}_current_amd64.deb"
          scripts/apt-install "./${package}_current_amd64.deb"
      - run: pyweb conformance --browser "$CHANNEL"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance-${{ matrix.channel }}
          path: conformance.*ml
