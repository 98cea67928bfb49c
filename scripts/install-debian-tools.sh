#!/usr/bin/env bash
# Makes sure of the programs that conda-forge lacks. As root on Debian it installs them; otherwise it says how.
# Usage: install-debian-tools.sh PREFIX [bench]
set -euo pipefail
prefix=$1
mkdir -p "$prefix/bin"
export PATH=$PATH:/usr/sbin

missing=()
command -v promtool >/dev/null || missing+=(prometheus)
command -v pgbouncer >/dev/null || missing+=(pgbouncer)
command -v chromium >/dev/null || missing+=(chromium)
command -v curl >/dev/null || missing+=(curl)
command -v jq >/dev/null || missing+=(jq)
[[ -x /usr/lib/postgresql/15/bin/postgres ]] || missing+=(postgresql-15)
if [[ ${2:-} == bench ]]; then
  [[ -e /usr/share/postgresql/15/extension/pg_cron.control ]] || missing+=(postgresql-15-cron)
  [[ -e /usr/share/postgresql/15/extension/pg_partman.control ]] || missing+=(postgresql-15-partman)
fi

if ((${#missing[@]})); then
  if [[ $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
    echo "Install these Debian packages, then run this again: sudo apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}" >&2
  # Debian starts a package's server as it installs it, unless a policy says no. The tests start their own.
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
fi
[[ -e $prefix/bin/pgbouncer ]] || ln -sf "$(command -v pgbouncer)" "$prefix/bin/pgbouncer"
