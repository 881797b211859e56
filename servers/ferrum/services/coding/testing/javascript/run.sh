# Runs a command so that each test runner that it starts, however indirectly, reports to Ferrum.
set -e
FERRUM_TOP=$(pwd -P)
FERRUM_KIT=$(mktemp -d "${TMPDIR:-/tmp}/ferrum.XXXXXX")
FERRUM_NODE=$(command -v node) || { echo "node isn't on the PATH" >&2; exit 127; }
# Out of the tree, where a linter in the test script would find fault with them.
mv .ferrum-node/*js .ferrum-node/*.json "$FERRUM_KIT"
mkdir "$FERRUM_KIT/bin"
mv .ferrum-node/node.sh "$FERRUM_KIT/bin/node"
for name in pnpm yarn; do
    # Corepack's would have to download the program first.
    grep -qs corepack "$(command -v $name)" || ! command -v $name >/dev/null || continue
    cp .ferrum-node/manager.sh "$FERRUM_KIT/bin/$name"
done
chmod +x "$FERRUM_KIT"/bin/*
FERRUM_OPTIONS="--require=\"$FERRUM_KIT/hook.cjs\" --test-reporter=\"$FERRUM_KIT/node.cjs\""
FERRUM_OPTIONS="$FERRUM_OPTIONS --test-reporter=spec"
FERRUM_OPTIONS="$FERRUM_OPTIONS --test-reporter-destination=stdout --test-reporter-destination=stdout"
NODE_OPTIONS="${NODE_OPTIONS:+$NODE_OPTIONS }$FERRUM_OPTIONS"
PATH="$FERRUM_KIT/bin:$FERRUM_TOP/node_modules/.bin:$PATH"
export FERRUM_TOP FERRUM_KIT FERRUM_NODE FERRUM_OPTIONS NODE_OPTIONS PATH
exec "$@"
