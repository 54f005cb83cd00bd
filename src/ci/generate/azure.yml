trigger:
  branches:
    include: ["*"]

jobs:
%managed%
  - job: envgrid_plan
    displayName: Plan
    pool:
      vmImage: %runner%
    steps:
      - bash: %install%
        displayName: Install envgrid
      - bash: |
          set -e
          legs=$(%envgrid% ci matrix --format azure)
          echo "##vso[task.setvariable variable=legs;isOutput=true]$legs"
        name: plan
        displayName: List the jobs

  - job: envgrid_report
    displayName: All cells
    dependsOn: [envgrid_plan, envgrid_cell]
    condition: not(canceled())
    pool:
      vmImage: %runner%
    variables:
      ENVGRID_JOBS: $[ dependencies.envgrid_cell.result ]
    steps:
      - bash: %install%
        displayName: Install envgrid
      - task: DownloadBuildArtifacts@1
        inputs:
          artifactName: envgrid
          downloadPath: "$(System.DefaultWorkingDirectory)/%results%"
      - bash: |
          set -e
          %envgrid% report %collected% --complete%allow-reused%
          [[ $ENVGRID_JOBS == Succeeded* ]]
        displayName: Report

  - job: envgrid_cell
    displayName: Cell
    dependsOn: envgrid_plan
    # An empty matrix would still start one job.
    condition: and(succeeded(), ne(dependencies.envgrid_plan.outputs['plan.legs'], ''))
    strategy:
      matrix: $[ dependencies.envgrid_plan.outputs['plan.legs'] ]
    pool:
      vmImage: $(ENVGRID_JOB_RUNNER)
    timeoutInMinutes: "0"
    steps:
      - bash: %install%
        displayName: Install envgrid
      - bash: |
          %envgrid% key "$ENVGRID_JOB_ID" --as-of "$ENVGRID_JOB_AS_OF" --format azure
        displayName: Work out the cache keys
      - task: Cache@2
        displayName: Cache deps
        condition: and(succeeded(), ne(variables['ENVGRID_DEPS_KEY'], ''))
        inputs:
          key: $(ENVGRID_DEPS_KEY)
          restoreKeys: $(ENVGRID_DEPS_RESTORE_KEY)
          path: $(ENVGRID_DEPS_PATH)
      - task: Cache@2
        displayName: Cache assets
        condition: and(succeeded(), ne(variables['ENVGRID_ASSETS_KEY'], ''))
        inputs:
          key: $(ENVGRID_ASSETS_KEY)
          restoreKeys: $(ENVGRID_ASSETS_RESTORE_KEY)
          path: $(ENVGRID_ASSETS_PATH)
      - task: Cache@2
        displayName: Cache keep
        condition: and(succeeded(), ne(variables['ENVGRID_KEEP_KEY'], ''))
        inputs:
          key: $(ENVGRID_KEEP_KEY)
          restoreKeys: $(ENVGRID_KEEP_RESTORE_KEY)
          path: $(ENVGRID_KEEP_PATH)
%affected%      - task: Cache@2
%affected%        displayName: Cache results
%affected%        inputs:
%affected%          key: $(ENVGRID_RESULTS_KEY)
%affected%          restoreKeys: $(ENVGRID_RESULTS_RESTORE_KEY)
%affected%          path: $(ENVGRID_RESULTS_PATH)
%affected%      - bash: mkdir -p "$ENVGRID_RESULTS_PATH"
      - bash: %before%
      - bash: |
          %envgrid% run "$ENVGRID_JOB_ID" --as-of "$ENVGRID_JOB_AS_OF"%locked% --install-system \
%affected%            "$([[ $BUILD_REASON == PullRequest ]] && echo --affected || echo --audit)" \
            ${ENVGRID_JOB_SHARD:+--shard "$ENVGRID_JOB_SHARD"}
        displayName: Run the cell
      # The cache task fails the job if the folder that it has to save does not exist.
      - bash: |
          for folder in "$ENVGRID_DEPS_PATH" "$ENVGRID_ASSETS_PATH" "$ENVGRID_KEEP_PATH"; do
            [[ -z $folder || -e $folder ]] || mkdir -p "$folder"
          done
        displayName: Create missing cache folders
      - bash: |
          %envgrid% ci collect "$ENVGRID_JOB_ID"
        displayName: Collect the results
        condition: succeededOrFailed()
      - task: PublishTestResults@2
        condition: succeededOrFailed()
        inputs:
          testResultsFormat: JUnit
          testResultsFiles: "%results%/*/junit.xml"
          testRunTitle: $(ENVGRID_JOB_NAME)
      - task: PublishBuildArtifacts@1
        condition: succeededOrFailed()
        inputs:
          PathtoPublish: "%results%"
          ArtifactName: envgrid
