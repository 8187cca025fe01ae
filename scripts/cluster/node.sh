#!/usr/bin/env bash
# The first process in cluster.sh's namespaces: it boots the node, then runs the command.
set -euo pipefail

if [[ $$ -ne 1 || -z ${CONTROLLERS:-} ]]; then
    echo "only cluster.sh may run this" >&2
    exit 2
fi
export NODE_IP=10.200.0.1 KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/kubecache
POD_NET=10.244.0.0/24
SVC_NET=10.96.0.0/24
archive=$(dirname "$0")/../../deploy/images/archive.sh
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

start() {
    "$@" >"$STATE/log/$1.log" 2>&1 &
}

await() {
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            echo "timed out waiting for $what; see $STATE/log" >&2
            return 1
        fi
        sleep 0.5
    done
}

isolate() {
    local controller setting
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t tmpfs cgroups /sys/fs/cgroup
    for controller in $CONTROLLERS; do
        mkdir "/sys/fs/cgroup/${controller#name=}"
        mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
    done
    # The kubelet would set these for the whole machine, so it is shown files that hold what it wants.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"sysctl-${setting##*/}"
        mount --bind "sysctl-${setting##*/}" "/proc/sys/${setting%=*}"
    done
    echo "nameserver $NODE_IP" >resolv.conf
    mount --bind resolv.conf /etc/resolv.conf
    # This also hides a Docker engine's sockets from the kubelet.
    mount -t tmpfs run /run
    # The files above cover parts of /proc, and a pod in a user namespace gets a /proc only if its node has a whole one.
    mkdir /run/proc
    mount -t proc proc /run/proc
    mount --bind lib /var/lib
    mount --bind log /var/log
    mount --make-rshared /
    hostname node
    ip link set lo up
    ip address add $NODE_IP/32 dev lo
    # A bridge with no address of its own takes that of a port, which changes as pods come and go.
    ip link add cni0 address 02:00:00:00:00:01 type bridge
    ip link set cni0 up
    ip route add $SVC_NET dev cni0 src $NODE_IP
    sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

configure() {
    local token
    token=$(openssl rand -hex 16)
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=authority -keyout ca.key -out ca.crt 2>/dev/null
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=local -keyout tls.key -out tls.crt \
        -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext \
        "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local" 2>/dev/null
    openssl genrsa -out sa.key 2048 2>/dev/null
    echo "$token,admin,admin,system:masters" >tokens.csv
    install -m 600 /dev/stdin kubeconfig <<EOF
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
current-context: local
EOF
    cat >containerd.toml <<EOF
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "docker.io/library/pause:1"
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
  disable_apparmor = true
  [plugins."io.containerd.cri.v1.runtime".cni]
    bin_dirs = ["$(dirname "$(command -v kubelet)")/../debian/usr/lib/cni"]
    conf_dir = "$STATE/cni"
EOF
    cat >cni/10-pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$POD_NET"}}]}
EOF
    cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 0
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
volumePluginDir: $STATE/flex
imageGCHighThresholdPercent: 100 # a collected image could never be pulled again
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
EOF
    cat >Corefile <<EOF
.:53 {
  bind $NODE_IP
  errors
  cache 30 # as in most clusters
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $STATE/kubeconfig local
    ttl 30
  }
}
EOF
}

import_pause_image() {
    mkdir pause
    cc -x c -o pause/pause - <<<'int pause(void); int main(void) { return pause(); }'
    "$archive" 1 pause/pause | ctr --namespace k8s.io images import - >/dev/null
}

boot() {
    start etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    start containerd --config containerd.toml
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $NODE_IP --advertise-address $NODE_IP \
        --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
        --service-cluster-ip-range $SVC_NET --service-account-key-file sa.key --service-account-signing-key-file sa.key \
        --service-account-issuer https://kubernetes.default.svc.cluster.local --kubelet-preferred-address-types InternalIP
    await containerd ctr version
    import_pause_image
    await "the API server" kubectl get --raw /readyz
    start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
        --service-account-private-key-file sa.key --root-ca-file ca.crt --flex-volume-plugin-dir flex \
        --horizontal-pod-autoscaler-sync-period 3s
    start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
    start kubelet --kubeconfig "$KUBECONFIG" --config "$STATE/kubelet.yaml" --node-ip $NODE_IP
    start coredns -conf Corefile
    await "the node" kubectl wait --for=condition=Ready node/node --timeout=1s
    # The zeros keep kube-proxy away from the machine's conntrack settings.
    start kube-proxy --kubeconfig kubeconfig --proxy-mode iptables --cluster-cidr $POD_NET --oom-score-adj 0 \
        --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    await "the default account" kubectl get serviceaccount default
    await DNS getent hosts kubernetes.default.svc.cluster.local
}

cd "$STATE"
mkdir log lib cni
isolate
configure
boot
cd "$OLDPWD"
"$@"
