#!/bin/sh
# Sums the last column of a source over one department and year.
set -eu
source=$1 figure=$2 department=$3 year=$4

sum=0 rows=0
while IFS=, read -r date owner _ amount; do
    if [ "$owner" = "$department" ] && [ "${date%%-*}" = "$year" ]; then
        sum=$((sum + amount)) rows=$((rows + 1))
    fi
done <"$source"

if [ "$rows" -eq 0 ]; then
    echo "$source has nothing for department $department in $year" >&2
    exit 1
fi
echo "read $rows rows from $source"
echo "$figure=$sum" >>"$ROWCALL_OUTPUT"
