#!/bin/sh
# generate.sh LINES FILE: made-up share prices, each line padded with blanks to 80 characters.
set -eu

LC_ALL=C awk -v lines="$1" 'BEGIN {
    printf "%-80s\n", "Date,Open,High,Low,Close,Volume,Adj Close"
    for (n = 1; n <= lines; n++) {
        open = 10 + n * 7919 % 50000 / 100
        last = open - 1 + n % 199 / 100
        printf "%-80s\n", sprintf("%d-%02d-%02d,%.2f,%.2f,%.2f,%.2f,%d,%.2f",
            1970 + n / 336 % 56, 1 + n / 28 % 12, 1 + n % 28,
            open, open + 1.5, open - 1.5, last, 1000000 + n * 7, last - 0.2)
    }
}' >"$2.new"
mv "$2.new" "$2"
