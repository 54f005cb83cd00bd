# Include this file in .gitlab-ci.yml. Its jobs run only in scheduled pipelines.
%managed%
envgrid-bounds:
  stage: %stage%
  image: %image%
  tags: %labels%
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  cache:
    key: envgrid-green
    when: always
    paths: ["%state%/*/last-green.json"]
  script:
    - %install%
    - %before%
    - |
      %envgrid% bounds --install-system
  artifacts:
    when: on_failure
    paths: ["%bounds%"]
%proposing%
# Limit the variable GITLAB_TOKEN to this job's environment, so that new releases never see it.%proposing%
envgrid-propose:%proposing%
  stage: .post%proposing%
  image: %image%%proposing%
  tags: %labels%%proposing%
  environment: { name: envgrid-propose, action: access }%proposing%
  rules:%proposing%
    - if: $CI_PIPELINE_SOURCE == "schedule"%proposing%
      when: on_failure%proposing%
  dependencies: [envgrid-bounds]%proposing%
  script:%proposing%
    - %install%%proposing%
    - git remote set-url --push origin "$CI_PROJECT_URL.git"%proposing%
    - git config credential.helper '!glab auth git-credential'%proposing%
    - |%proposing%
      GITLAB_HOST=$CI_SERVER_URL %envgrid% ci propose gitlab%proposing%
