variables: { A: $(B), B: b }
stages:
  - stage: one
    jobs:
      - job: test
        pool: { vmImage: $(image) }
        strategy:
          matrix:
            old: { python.version: "3.9", image: ubuntu-22.04 }
            new: { python.version: "3.13", image: windows-2022 }
        steps:
          - task: UsePythonVersion@0
            inputs: { versionSpec: $(python.version) }
          - script: echo $(A)
            condition: and(succeeded(), eq(variables['python.version'], '3.9'))
