#!/bin/sh
# Stands in for pnpm and yarn where the sandbox lacks them, in a script such as `pnpm lint && jest`.
case "$1" in
run) shift ;;
exec) shift && exec "$@" ;;
-*) echo "$(basename "$0") isn't in the sandbox; set test_command in ferrum.toml" >&2 && exit 1 ;;
esac
name=$1
shift
node -e 'process.exit(require("./package.json").scripts?.[process.argv[1]] ? 0 : 1)' "$name" ||
    exec "$name" "$@"
exec npm run --silent "$name" -- "$@"
