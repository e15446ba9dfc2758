#!/bin/sh
# Delivers a day's payments, two for each of 300 branches, but none for the branch that is named.
#
# usage: deliver.sh DATE [BRANCH]
set -eu
mkdir -p in
awk -v missing="${2:-0}" 'BEGIN {
    print "branch,cents"
    for (n = 1; n <= 300; n++) if (n != missing) printf "%03d,%d\n%03d,100\n", n, n, n
}' >"in/$1.csv"
