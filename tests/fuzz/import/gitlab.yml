variables: { A: "${B}/$CI_PROJECT_DIR", B: b }
default: { before_script: [echo $A] }
.base: { script: [pytest], timeout: 1h 30m }
test:
  extends: [.base]
  image: python:$PY
  allow_failure: true
  parallel:
    matrix:
      - PY: ["3.9", "3.13"]
        DB: [a, b]
  after_script: [!reference [.base, script]]
