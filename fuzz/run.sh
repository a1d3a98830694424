#!/usr/bin/env bash
# run.sh SECONDS [TARGET...]: fuzzes each target, starting from the SQL suites. What it finds goes
# in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")"
seconds=$1 && shift
PATH=$(../scripts/install.sh fuzz):$PATH
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/frazil/target}
ulimit -s 16384 # as the server's threads have

suites() { find ../sqllogictest/suites -name '*.slt' -exec cat {} +; }
literals() { suites | grep -o "'[^']*'" | tr -d "'"; }
seeds_of_sql() { suites | awk -v RS= '/(^|\n)(query|statement)/ { sub(/\n----.*/, ""); gsub(/(^|\n)(#|query|statement)[^\n]*/, ""); gsub(/\n/, " "); print }'; }
seeds_of_values() { literals; }
seeds_of_messages() { literals | awk '{ key = sprintf("%c", 97 + NR % 26); print "{\"" key "\":\"" $0 "\"}"; print "{\"" key "\":" $0 "}" }'; }
seeds_of_formats() { literals | awk '{ print $0 ",1,\"" $0 "\""; print "a\010" $0; print "p\042" $0 }'; }
seeds_of_streams() { seeds_of_sql | grep -i '^ *\(alter\|drop\|truncate\)'; literals; }

for target in ${*:-sql values messages formats streams}; do
  corpus=$CARGO_TARGET_DIR/corpus/$target
  mkdir -p "$corpus"
  "seeds_of_$target" | sort -u | split --lines 1 --suffix-length 4 - "$corpus/seed-"
  # The code has no unsafe blocks for a sanitizer to watch.
  cargo fuzz run --fuzz-dir . --sanitizer none --codegen-units 16 --features libfuzzer "$target" "$corpus" -- \
    -max_total_time="$seconds" -max_len=600 -timeout=20 -rss_limit_mb=4096
done
