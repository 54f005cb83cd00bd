on: push
env: &env { A: "${{ matrix.os }}" }
jobs:
  test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    continue-on-error: ${{ matrix.python-version == 3.9 }}
    strategy:
      matrix:
        os: [ubuntu-latest, macos-14]
        python-version: [3.9, "3.10"]
        exclude: [{ os: macos-14, python-version: 3.9 }]
        include: [{ os: windows-2022, python-version: "3.13", more: { a: [1] } }]
    steps:
      - uses: actions/setup-python@v6
        with: { python-version: "${{ matrix.python-version }}" }
      - if: always() && !contains(fromJSON('["a"]'), format('{0}', matrix['os']))
        env: { <<: *env }
        run: echo '${{ matrix.more.a[0] || runner.os }}'
