# What the installation of a program can call. It assumes little, since any image may be used.
set -euo pipefail

has() { command -v "$1" >/dev/null; }
fail() { echo "$*" >&2; exit 1; }

is_installed() {
  has "$PROGRAM" || return
  [ -z "$WANTED" ] || installed_version 2>/dev/null | grep -wF -- "$WANTED" >/dev/null
}

installed_version() { "$PROGRAM" --version; }

download() {
  if has curl; then curl -fsSL --retry 3 "$1"
  elif has python3; then
    python3 -c 'import shutil, sys, urllib.request as web
shutil.copyfileobj(web.urlopen(sys.argv[1], timeout=60), sys.stdout.buffer)' "$1"
  elif has wget; then wget -qO- "$1"
  elif has node; then
    node -e 'fetch(process.argv[1]).then((response) => {
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  stream.Readable.fromWeb(response.body).pipe(process.stdout);
})' "$1"
  else fail "Downloading $PROGRAM needs curl, python3, wget or node. Add one to the image."
  fi
}

# unpack URL FOLDER: a gzipped tar with one folder at its top.
unpack() {
  mkdir -p "$2" "$PREFIX/bin"
  download "$1" | tar -xzf - -C "$2" --strip-components=1 --no-same-owner ||
    fail "$PROGRAM $VERSION could not be downloaded. Check the version and the network."
}

# unpack_npm PACKAGE VERSION FOLDER: for a package of native programs, which runs without Node.
unpack_npm() {
  local registry=${npm_config_registry:-${NPM_CONFIG_REGISTRY:-}}
  [ -n "$registry" ] || registry=$(npm config get registry 2>/dev/null) || registry=${HOSTS_NPM_REGISTRY:-}
  [ -n "$registry" ] ||
    fail "$PROGRAM comes from npm's registry. Install npm in the image or on the host."
  unpack "${registry%/}/$1/-/${1##*/}-$2.tgz" "$3"
}

npm_platform() {
  case $(uname -m) in
    x86_64) echo linux-x64 ;;
    aarch64) echo linux-arm64 ;;
    *) fail "$PROGRAM has no build for $(uname -m)." ;;
  esac
}

# install_python_tool REQUIREMENT MINOR: in an environment of its own, with Python 3.MINOR or newer.
install_python_tool() {
  local home=$PREFIX/lib/$PROGRAM python
  mkdir -p "$PREFIX/bin"
  if ! has uv && python=$(find_python "$2"); then
    "$python" -m venv --clear "$home"
    "$home/bin/python" -m pip install --quiet --no-cache-dir --disable-pip-version-check "$1"
  else
    local uv=uv releases=https://github.com/astral-sh/uv/releases/latest/download
    if ! has uv; then
      echo "There is no Python 3.$2 or newer with venv, so uv will fetch one." >&2
      unpack "$releases/uv-$(uname -m)-unknown-linux-musl.tar.gz" "$PREFIX/lib/uv"
      uv=$PREFIX/lib/uv/uv
    fi
    export UV_PYTHON_INSTALL_DIR=$PREFIX/lib/python UV_NO_CACHE=1 UV_NO_CONFIG=1
    [ -z "${PIP_INDEX_URL:-}" ] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$PIP_INDEX_URL}
    "$uv" venv --quiet --clear --no-project --python ">=3.$2" "$home"
    "$uv" pip install --quiet --compile-bytecode --python "$home/bin/python" "$1"
  fi
  ln -sf "$home/bin/$PROGRAM" "$PREFIX/bin/"
}

find_python() {
  local python
  for python in python3 $(seq -f 'python3.%g' "$1" 20); do
    if "$python" -c "import ensurepip, sys; sys.exit(sys.version_info < (3, $1))" 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}
