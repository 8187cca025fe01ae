#!/bin/sh
# An MCP server on stdio. It starts a child that ignores SIGTERM, and writes both ids to the file $1.
(trap '' TERM; exec sleep 600) </dev/null &
echo "$$ $!" >>"$1"

while read -r line; do
  id=${line#*\"id\":}
  case $line in
    *'"initialize"'*)
      result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"name":"die"'*) exit 1 ;;
    *'"tools/call"'*)
      result='{"content":[{"type":"text","text":"key='$KEY' inherited='$CARGO_PKG_NAME'"}]}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%,*}" "$result"
done
