#!/usr/bin/env bash
# Holds a conversation through real OpenSMTPD and Dovecot on loopback, over TLS, STARTTLS and XOAUTH2.
# Dovecot takes submissions and relays them, since Debian 12's OpenSMTPD completes no TLS handshake.
# Needs root, and Debian's opensmtpd, dovecot-imapd, dovecot-submissiond, openssl, curl and python3.
# Usage: check.sh [EVERTURN_BINARY]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
port=${FIRST_PORT:-17520}
listen=127.0.0.1:$port mx=$((port + 1)) smtps=$((port + 2)) smtp=$((port + 3)) imaps=$((port + 4)) imap=$((port + 5))
oauth=$((port + 6))

if [[ $# -eq 0 ]]; then
  cargo build --manifest-path "$here/../../Cargo.toml" --bin everturn
fi
binary=$(realpath "${1:-${CARGO_TARGET_DIR:-$here/../../target}/debug/everturn}")
work=$(mktemp -d)
trap 'jobs -p | xargs kill 2>/dev/null; wait; rm -rf "$work"' EXIT
unset EVERTURN_URL EVERTURN_TOKEN
export XDG_DATA_HOME=$work EVERTURN_DATA_DIR=$work/data EVERTURN_MODEL=demo MAIL_PASSWORD=check-$RANDOM$RANDOM
chmod 755 "$work"
cd "$work"

wait_for() {
  local end=$((SECONDS + 60))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; tail ./*.log >&2; exit 1; }
    sleep 0.1
  done
}

# send TO ID TEXT. The header stands in for a DMARC filter, which has no DNS here.
send() {
  printf '%s\r\n' "Authentication-Results: mx.desk.test; dmarc=pass header.from=home.test" "From: ann@home.test" \
    "To: $1" "Subject: Help" "Message-ID: <$2@home.test>" "" "$3" >mail.eml
  curl --silent --show-error --noproxy '*' "smtp://127.0.0.1:$mx" --mail-from ann@home.test --mail-rcpt "$1" -T mail.eml
}

# connect SMTP_URL IMAP_URL [CA_FILE]. It logs in as `login` says.
login='password = { env = "MAIL_PASSWORD" }'
connect() {
  local trusted=
  [[ $# -lt 3 ]] || trusted="ca_certificate = '''$(cat "$3")'''"
  cat >everturn.toml <<END
[connections.desk]
kind = "email"
address = "agent@desk.test"
username = "agent"
$login
smtp_url = "$1"
imap_url = "$2"
authserv_id = "mx.desk.test"
allowed_senders = ["ann@home.test"]
$trusted
END
  "$binary" apply everturn.toml
}

is_watching() { (($(grep -c 'watching the mailbox' dev.log) >= $1)); }
reply_to() { grep -rlF "In-Reply-To: <$1@home.test>" box/ann/new; }
doctor_says() { { "$binary" doctor || true; } | grep "$1"; }
token_of() { grep -oE 'agent\+[0-9a-f]{32}@desk.test' "$(reply_to "$1")"; }

openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -keyout key.pem -out cert.pem \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE 2>/dev/null
install -d -o nobody -g nogroup box
cat >smtpd.conf <<END
table users { "@" = nobody }
listen on 127.0.0.1 port $mx
action box maildir "$work/box/%{dest.user:strip}" virtual <users>
match from local for domain "desk.test" action box
match from local for domain "home.test" action box
END
cat >dovecot.conf <<END
protocols = imap submission
submission_relay_host = 127.0.0.1
submission_relay_port = $mx
listen = 127.0.0.1
base_dir = $work/run
state_dir = $work/state
log_path = $work/dovecot.log
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
ssl = required
ssl_cert = <$work/cert.pem
ssl_key = <$work/key.pem
mail_location = maildir:$work/box/%n
passdb {
  driver = static
  args = password=$MAIL_PASSWORD
}
userdb {
  driver = static
  args = uid=nobody gid=nogroup home=$work/box/%n
}
service submission-login {
  inet_listener submission {
    port = $smtp
  }
  inet_listener submissions {
    port = $smtps
    ssl = yes
  }
}
service imap-login {
  inet_listener imap {
    port = $imap
  }
  inet_listener imaps {
    port = $imaps
  }
}
END
smtpd -d -f "$work/smtpd.conf" >smtpd.log 2>&1 &
dovecot -F -c "$work/dovecot.conf" &
python3 "$here/token_server.py" "$oauth" >oauth.log 2>&1 &
RUST_LOG=warn,everturn_email=debug "$binary" dev --listen "$listen" >dev.log 2>&1 &
wait_for curl --fail --silent "http://$listen/readyz"
wait_for send agent@desk.test old "from before"
wait_for grep -rq "from before" box/agent/new
# IMAP dates are whole seconds, and the connection may be declared in this one.
touch -d "1 minute ago" box/agent/new/*

connect "smtps://127.0.0.1:$smtps" "imaps://127.0.0.1:$imaps"
wait_for grep -q 'invalid peer certificate' dev.log
echo "ok: an unknown certificate is refused"

connect "smtps://127.0.0.1:$smtps" "imaps://127.0.0.1:$imaps" cert.pem
wait_for is_watching 1
send agent@desk.test one "first words"
wait_for reply_to one
grep -q "first words" "$(reply_to one)"
grep -q "^Auto-Submitted: auto-replied" "$(reply_to one)"
echo "ok: a mail is answered over TLS"

connect "smtp://127.0.0.1:$smtp" "imap://127.0.0.1:$imap" cert.pem
wait_for is_watching 2
token=$(token_of one)
send "$token" two "second words"
wait_for reply_to two
[[ $(token_of two) == "$token" ]]
echo "ok: the reply token continues the thread over STARTTLS"

login='password = "wrong"'
connect "smtps://127.0.0.1:$smtps" "imaps://127.0.0.1:$imaps" cert.pem
wait_for doctor_says 'FAILED  *connections .*LOGIN: the server refused'
echo "ok: doctor shows a refused password"

# This mail waits while nobody can log in, behind one whose file Dovecot may not read.
send agent@desk.test damaged "lost words"
wait_for grep -rq "lost words" box/agent/new
chmod 000 "$(grep -rl "lost words" box/agent/new)"
send agent@desk.test three "third words"

login="oauth_token_url = 'http://127.0.0.1:$oauth/token'
oauth_client_id = 'check'
oauth_refresh_token = 'refresh'"
connect "smtps://127.0.0.1:$smtps" "imaps://127.0.0.1:$imaps" cert.pem
wait_for reply_to three
grep -q 'imap-login.* Login.*method=XOAUTH2' dovecot.log
grep -q 'submission-login.* Login.*method=XOAUTH2' dovecot.log
echo "ok: both servers take XOAUTH2"
wait_for doctor_says 'warning  *connections .*refused the mail with UID'
echo "ok: a mail that the server cannot read holds up no other, and doctor shows it"

replies=(box/ann/new/*)
((${#replies[@]} == 3))
if grep -qF "$MAIL_PASSWORD" dev.log; then
  echo "the password is in the log" >&2
  exit 1
fi
echo "ok: old mail has no answer, and the log has no password"
