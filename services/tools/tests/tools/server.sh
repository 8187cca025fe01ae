#!/bin/sh
# An MCP server on stdio. It starts a child that ignores SIGTERM, and writes both ids to the file $1.
# With STATELESS set, it speaks only the revision 2026-07-28.
(trap '' TERM; exec sleep 600) </dev/null &
echo "$$ $!" >>"$1"

while read -r line; do
  id=${line#*\"id\":}
  case $line in
    *'"server/discover"'*)
      result='{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{},"ttlMs":0,"cacheScope":"private"}' ;;
    *'"initialize"'*)
      if [ -n "$STATELESS" ]; then
        printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no such method"}}\n' "${id%%,*}"
        continue
      fi
      result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"name":"die"'*) exit 1 ;;
    *'"name":"large"'*) result='{"content":[{"type":"text","text":"'$(printf '%050000d' 0)'"}]}' ;;
    *'"tools/call"'*)
      result='{"content":[{"type":"text","text":"key='$KEY' inherited='$CARGO_PKG_NAME'"}]}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%,*}" "$result"
done
