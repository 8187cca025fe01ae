# A broker and credentials that the operator brings.
nats: {enabled: false}
externalNats:
  url: tls://a.example:4222,tls://b.example:4222
  files: {secretName: broker, creds: user.creds, ca: ca.crt, cert: tls.crt, key: tls.key}
credentials: {existingSecret: mine}
networkPolicy: {enabled: false}
