#!/bin/sh
# Makes the file that its last argument names, and notes that in `made`.
for output; do :; done
if grep -qs broken program.cu; then
    echo "error: the program is broken" >&2
    exit 1
fi
echo "$output" >>made
touch "$output"
