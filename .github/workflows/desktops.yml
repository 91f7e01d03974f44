name: macOS and Windows

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest] # Metal, with its fast math; and Direct3D 12 on WARP
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e ".[test]"
      - run: pyweb doctor
      - name: Run the tests that need neither Debian nor a browser
        run: >
          pytest -q -n 2 --ignore tests/kernels/test_machine_code.py
          tests/api tests/compiler tests/diagnostics tests/kernels tests/sources
          tests/host/test_cli.py tests/test_hard_cases.py
      - run: pyweb conformance --browser native
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance-${{ matrix.os }}
          path: conformance.*ml
