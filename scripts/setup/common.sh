# shellcheck shell=bash
# Functions that the shell scripts share. Sourcing this file changes to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

target=${CARGO_TARGET_DIR:-target}
mkdir -p "$target"
target=$(cd "$target" && pwd)
tools=$target/tools

heading() {
    printf '\n== %s\n' "$*" >&2
}

fail() {
    echo "error: $*" >&2
    exit 1
}

# Reports a check that this machine cannot run. CI must run every check, so there it is an error.
skip() {
    if [[ ${CI:-} == true ]]; then
        fail "$*"
    fi
    echo "SKIPPED: $*" >&2
}

# Prints the command for a Python that is new enough for the tools.
find_python() {
    local name
    for name in python3 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    fail "Python 3.9 or later must be on PATH"
}

# Installs the tools into $tools, unless they are there and their lists have not changed.
# Sets $bin to the folder of their programs, and exports ENVGRID_UV.
install_tools() {
    local python wanted
    python=$(find_python)
    wanted=$("$python" --version && cat scripts/setup/{tools,wheelhouse,nox}.txt)
    bin=$tools/bin
    if [[ $OSTYPE == msys* || $OSTYPE == cygwin* ]]; then
        bin=$tools/Scripts
    fi

    if [[ $(cat "$tools/complete" 2>/dev/null) != "$wanted" ]]; then
        heading "Installing tools into $tools"
        "$python" -m venv --clear "$tools"
        local pip=("$bin/python" -m pip --quiet --disable-pip-version-check)
        "${pip[@]}" install --no-compile -r scripts/setup/tools.txt
        "${pip[@]}" download --only-binary :all: --dest "$tools/wheelhouse" -r scripts/setup/wheelhouse.txt
        "${pip[@]}" download --only-binary :all: --dest "$tools/nox" -r scripts/setup/nox.txt
        echo "$wanted" >"$tools/complete"
    fi

    ENVGRID_UV=$bin/uv
    # Only the shell understands a path without its extension, or one that starts with /c/.
    if [[ $OSTYPE == msys* || $OSTYPE == cygwin* ]]; then
        ENVGRID_UV=$(cygpath --mixed "$bin/uv.exe")
    fi
    export ENVGRID_UV
}

# Installs an old CMake if it is missing. The tests need it because an old ctest selects and
# reports tests differently from a current one.
install_old_cmake() {
    local prefix=$target/old-cmake wanted=cmake==3.22.6
    if [[ $(cat "$prefix/complete" 2>/dev/null) == "$wanted" ]]; then
        return
    fi
    heading "Installing $wanted into $prefix"
    "$bin/python" -m venv --clear "$prefix"
    "$prefix/${bin##*/}/python" -m pip --quiet --disable-pip-version-check \
        install --no-compile --only-binary :all: "$wanted"
    echo "$wanted" >"$prefix/complete"
}

# Installs Poetry and PDM if they are missing. The tests compare locked cells with what they install.
# The versions are those that envgrid itself fetches, in src/project_lock/tool.rs.
install_lockers() {
    if ! "$bin/python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
        skip "Poetry and PDM need Python 3.10 or later"
        return
    fi
    local wanted prefix requirements
    for wanted in "poetry==2.5.4 poetry-plugin-export==1.10.2" "pdm==2.30.1"; do
        prefix=$target/${wanted%%==*}
        if [[ $(cat "$prefix/complete" 2>/dev/null) == "$wanted" ]]; then
            continue
        fi
        heading "Installing $wanted into $prefix"
        read -ra requirements <<<"$wanted"
        "$bin/python" -m venv --clear "$prefix"
        "$prefix/${bin##*/}/python" -m pip --quiet --disable-pip-version-check \
            install --no-compile "${requirements[@]}"
        echo "$wanted" >"$prefix/complete"
    done
}

# Installs MinIO if it is missing. The tests of the remote cache start it as their S3 server.
install_minio() {
    local prefix=$target/minio
    if [[ -e $prefix/complete ]] || command -v minio >/dev/null; then
        return
    fi
    if ! command -v micromamba >/dev/null; then
        skip "MinIO is installed by micromamba, which is not on PATH"
        return
    fi
    heading "Installing MinIO into $prefix"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge minio-server
    touch "$prefix/complete"
}

# Builds the image for the tests of containers, without a registry: a conda prefix, and the files of
# this machine's C library.
install_test_image() {
    local name=envgrid-test:1 root=$target/test-image
    if [[ $OSTYPE != linux* ]] || docker image inspect "$name" >/dev/null 2>&1; then
        return
    fi
    if ! docker version >/dev/null 2>&1 || ! command -v micromamba >/dev/null; then
        skip "the tests of containers need Docker and micromamba"
        return
    fi
    heading "Building the image $name"
    rm -rf "$root"
    micromamba create --quiet --yes --always-copy --prefix "$root/usr" --relocate-prefix /usr \
        --override-channels --channel conda-forge python=3.12 bash coreutils redis-server
    local loader libraries
    loader=$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | tail -n 1)
    libraries=$(dirname "$(ldd /bin/sh | grep -o '/[^ ]*/libc\.so[^ ]*')")
    cp --dereference --parents "$loader" /bin/sh "$libraries"/lib{c,dl,m,pthread,resolv,rt,util}.so.? "$root"
    mkdir -m 1777 "$root/tmp"
    mkdir "$root/etc"
    printf 'ID=testos\nVERSION_ID=1\n' >"$root/etc/os-release"
    tar -C "$root" -c . | docker import --change 'ENV PATH=/usr/bin:/bin' - "$name" >/dev/null
    rm -rf "$root"
}
