#!/usr/bin/env bash
# Install opdiff for Windows under Wine, mend the demo's models, and run the portable tests.
# Arguments go to pytest. CONTRIBUTING.md lists the programs that this needs.
set -euo pipefail
cd "$(dirname "$0")/../.."

for program in wine micromamba x86_64-w64-mingw32-ld; do
  command -v $program >/dev/null || { echo "error: $program is not on the PATH." >&2 && exit 2; }
done
home=$PWD/.venv-windows
export WINEPREFIX=$home/wine WINEDEBUG=-all LC_ALL=C.UTF-8 DO_NOT_TRACK=1
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin"
# numpy crashes on Wine's own C libraries.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2,vcomp140,concrt140=n,b"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Python under Wine fails on a file as its input or output, so it gets pipes.
windows() { true | wine "$@" 2>&1 | cat; }

if [ ! -e "$home/python/ready" ]; then
  micromamba create -qy -p "$home/python" --platform win-64 -c conda-forge python=3.11 vc14_runtime ucrt
  rm -rf "$home/python/lib" # Wine would take it for Lib.
  # Wine 8 lacks the library from which Rust's extensions get random numbers.
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/random.def"
  x86_64-w64-mingw32-ld --shared --entry 0 -o "$home/python/bcryptprimitives.dll" "$home/random.def"
  windows winecfg -v win10
  touch "$home/python/ready"
fi

# pip is slow under Wine, so the libraries come from outside, and the environment borrows them.
python -m pip install --quiet --upgrade --target "$home/uv" uv
locked() { grep -oE "^$1==[0-9.]+" requirements.lock; }
pins=("$(locked paddlepaddle)" "$(locked onnxruntime-gpu)")
if [ -n "${PADDLE:-}" ]; then
  pins=("paddlepaddle==$PADDLE" "${pins[1]}" "$(locked paddle2onnx)")
fi
grep -v ^paddlepaddle== requirements.lock >"$home/versions"
"$home/uv/bin/uv" pip install --quiet --exact --python python --python-platform windows \
  --target "$home/libraries" --constraint "$home/versions" -r pyproject.toml "${pins[@]}" pytest hypothesis

# Git for Windows makes a file of each link. The rest are the README's commands.
clone=$WINEPREFIX/drive_c/opdiff
rm -rf "$clone" && mkdir "$clone"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --no-dereference -t "$clone"
cd "$clone"
for link in opdiff/flows opdiff/tasks; do
  target=$(readlink $link) && rm $link && echo -n "$target" >$link
done
windows "$home/python/python.exe" -m venv opdiff-env
rm -r opdiff-env/Lib/site-packages/setuptools*
echo "import site; site.addsitedir(r'Z:$home/libraries')" >opdiff-env/Lib/site-packages/borrowed.pth
PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 windows opdiff-env/Scripts/pip.exe install --quiet . "${pins[@]}"
windows opdiff-env/Scripts/opdiff.exe demo
windows opdiff-env/Scripts/python.exe -P -m pytest tests/test_processes.py tests/test_portable.py "$@"
