#!/bin/sh
# Stands before node on the PATH, since a script may set NODE_OPTIONS or choose reporters itself.
case "$NODE_OPTIONS" in
*"$FERRUM_OPTIONS"*) ;;
*) export NODE_OPTIONS="${NODE_OPTIONS:+$NODE_OPTIONS }$FERRUM_OPTIONS" ;;
esac
previous=
for word; do
    shift
    case "$previous $word" in
    "--test-reporter "* | "--test-reporter-destination "* | *" --test-reporter"*) ;;
    *) set -- "$@" "$word" ;;
    esac
    previous=$word
done
exec "$FERRUM_NODE" "$@"
