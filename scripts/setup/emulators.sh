# shellcheck shell=bash disable=SC2154
# Prepares act and the linters for the scripts that check generated pipelines, in a new folder $work.
# The script sources common.sh and sets $binary first. It also defines `isolated`, which runs a
# command that can reach only loopback addresses.

emulators=$target/ci-tools
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install_emulators() {
    [[ ! -e $emulators/complete ]] || return 0
    heading "Installing emulators into $emulators"
    rm -rf "$emulators"
    micromamba create --quiet --yes --prefix "$emulators/conda" --override-channels --channel conda-forge \
        act actionlint nodejs=24 rsync
    touch "$emulators/complete"
}

# Usage: stand_in NAME INPUTS SCRIPT
# Writes a local replacement for a GitHub action, because act cannot download actions offline.
stand_in() {
    local input
    mkdir -p "$work/actions/$1"
    {
        printf 'name: %s\ninputs:\n' "$1"
        for input in $2; do echo "  $input: {}"; done
        printf 'runs:\n  using: composite\n  steps:\n    - shell: bash\n      run: |\n        %s\n' "$3"
    } >"$work/actions/$1/action.yml"
}

# shellcheck disable=SC2016
write_stand_ins() {
    stand_in cache 'key restore-keys path' 'test -n "${{ inputs.key }}"; test -n "${{ inputs.path }}"'
    stand_in cache/save 'key path' 'test -n "${{ inputs.key }}"; test -n "${{ inputs.path }}"'
    stand_in upload-artifact 'name path include-hidden-files overwrite' \
        'cp -r "${{ inputs.path }}" "$KEPT/${{ inputs.name }}"'
    stand_in download-artifact 'name pattern path' \
        'mkdir -p "${{ inputs.path }}"; cp -r "$KEPT"/${{ inputs.pattern || format('"'{0}/.'"', inputs.name) }} "${{ inputs.path }}"'
}

# Usage: run_act EVENT
# The artifacts of the run end up in $work/kept.
run_act() {
    rm -rf "$work/kept" && mkdir "$work/kept"
    ACT_DISABLE_VERSION_CHECK=1 XDG_CACHE_HOME=$work/act isolated act "$1" -P ubuntu-latest=-self-hosted \
        -s GITHUB_TOKEN=dummy --container-daemon-socket - --action-offline-mode \
        --cache-server-addr 127.0.0.1 --artifact-server-addr 127.0.0.1 --env "KEPT=$work/kept" \
        --local-repository "actions/cache@v5=$work/actions/cache" \
        --local-repository "actions/upload-artifact@v7=$work/actions/upload-artifact" \
        --local-repository "actions/download-artifact@v8=$work/actions/download-artifact"
}

# Usage: check_pipelines GITHUB AZURE GITLAB...
check_pipelines() {
    local schema=("$bin/check-jsonschema" --builtin-schema)
    actionlint
    "${schema[@]}" vendor.github-workflows "$1"
    "${schema[@]}" vendor.azure-pipelines --regex-variant nonunicode --data-transform azure-pipelines "$2"
    "${schema[@]}" vendor.gitlab-ci "${@:3}"
}

# Usage: expect green|red FUNCTION PATTERN...
# Runs a pipeline. Checks that it passes (green) or fails (red), and that its log has every pattern.
expect() {
    local ending=green pattern log=$target/pipeline-$2-$1.log
    heading "$2: $1"
    "$2" >"$log" 2>&1 || ending=red
    [[ $ending == "$1" ]] || fail "the pipeline was $ending; see $log"
    for pattern in "${@:3}"; do
        grep -Eq "$pattern" "$log" || fail "$log lacks: $pattern"
    done
}

install_tools
install_emulators
write_stand_ins
mkdir "$work/bin"
ln -s "$binary" "$work/bin/envgrid"
ln -s "$bin/shellcheck" "$work/bin/shellcheck"
PATH=$emulators/conda/bin:$work/bin:$PATH
export ENVGRID_CACHE_DIR=$work/cache NO_COLOR=1
