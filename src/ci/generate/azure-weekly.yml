trigger: none
pr: none

schedules:
  - cron: "23 5 * * 1"
    displayName: Weekly check of the dependencies' bounds
    always: "true"
    branches:
      include: [main, master]

jobs:
%managed%
  - job: envgrid_bounds
    displayName: Check the bounds
    pool:
      vmImage: %runner%
    timeoutInMinutes: "0"
    steps:
      - bash: %install%
        displayName: Install envgrid
      - bash: %before%
      - bash: |
          %envgrid% bounds --install-system && exit
          echo "##vso[task.uploadsummary]$PWD/%bounds%/bounds.md"
          exit 1
        displayName: Check
      - task: PublishPipelineArtifact@1
        condition: failed()
        inputs:
          targetPath: "%bounds%"
          artifact: envgrid-bounds
%proposing%
  # This is a separate job, so that new releases never run with permission to write.%proposing%
  - job: envgrid_propose%proposing%
    displayName: Open or update the pull request%proposing%
    dependsOn: envgrid_bounds%proposing%
    condition: failed()%proposing%
    pool:%proposing%
      vmImage: %runner%%proposing%
    steps:%proposing%
      - checkout: self%proposing%
        persistCredentials: "true"%proposing%
      - bash: %install%%proposing%
        displayName: Install envgrid%proposing%
      - task: DownloadPipelineArtifact@2%proposing%
        inputs:%proposing%
          artifactName: envgrid-bounds%proposing%
          targetPath: "$(System.DefaultWorkingDirectory)/%bounds%"%proposing%
      - bash: |%proposing%
          %envgrid% ci propose azure%proposing%
        env:%proposing%
          AZURE_DEVOPS_EXT_PAT: $(System.AccessToken)%proposing%
