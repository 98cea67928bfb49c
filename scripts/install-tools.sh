#!/usr/bin/env bash
# Installs pinned conda-forge packages into a prefix, or checks that their programs are on PATH.
# Usage: install-tools.sh PREFIX "PACKAGE=VERSION..." "PROGRAM..."
set -euo pipefail
prefix=$1 packages=$2 programs=$3

[[ -f $prefix/.pins && $(<"$prefix/.pins") == "$packages" ]] && exit 0

if command -v micromamba >/dev/null; then
  echo "Installing $packages" >&2
  rm -rf "$prefix"
  # shellcheck disable=SC2086
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge $packages >&2
  echo "$packages" >"$prefix/.pins"
  exit 0
fi

missing=()
for program in $programs; do command -v "$program" >/dev/null || missing+=("$program"); done
if ((${#missing[@]})); then
  echo "Install micromamba, or put these on PATH: ${missing[*]} (from $packages)." >&2
  exit 1
fi
