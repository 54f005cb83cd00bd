jobs:
  test:
    strategy: { matrix: { python: ["3.12", "3.13"], flags: [-x, "-k a", ""] } }
    steps:
      - run: |
          V=${{ matrix.python }}; export TAG="py${V//./}-$(echo a.b | tr -d .)"
          if [[ "$V" == 3.12* ]]; then pip install -e .[tests] 'a==1'; else uv sync --group b; fi
          sudo apt-get update && sudo apt-get install -y c || true
          echo "D=$(date)" >> "$GITHUB_ENV"
          cat <<END > e
          {{ f }}
          END
          for g in 1 2; do uv run --with h pytest ${{ matrix.flags }}; done
      - run: uvx tox -e py -- -q
