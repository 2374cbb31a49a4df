#!/usr/bin/env bash
# The shared library exports the functions that the headers in its include folder declare: all, and
# no others.
# usage: exports.sh LIBRARY INCLUDE_FOLDER COMPILER...
set -euo pipefail

exported=$(nm --dynamic --defined-only --format=just-symbols "$1" | sort)
# A name before "(*" is the return type of a function pointer.
declared=$("${@:3}" -E -P -I "$2" "$2/ckpt.h" "$2"/ckpt/private/*.h |
    grep -oP '\bckpt_\w+(?=\((?!\*))' | sort -u)
diff --label declared --label exported --unified=0 <(echo "$declared") <(echo "$exported")
