# Runs .ci/run and rustdoc on each pull request, and on each commit that reaches main.
name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run needs Debian. The tests create namespaces and containers, so this container is privileged.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      volumes: [/var/lib/docker]
    env:
      # The tests reach their containers on loopback, so they need a daemon in here, and not the runner's.
      DOCKER_HOST: unix:///run/docker-ci.sock
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {micromamba-binary-path: /usr/local/bin/micromamba, init-shell: none}
      - name: Prepare the machine
        run: |
          # Git and cargo refuse a repository or a home folder that belongs to another user.
          chown -R root: "$GITHUB_WORKSPACE" "$HOME"
          # The runner's kernel is Ubuntu's, which would refuse bubblewrap its namespaces.
          echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends docker.io
          setsid dockerd --host "$DOCKER_HOST" >"$RUNNER_TEMP/dockerd.log" 2>&1 &
          timeout 60 sh -c 'until docker info >/dev/null 2>&1; do sleep 1; done' ||
            { cat "$RUNNER_TEMP/dockerd.log"; exit 1; }
      - run: .ci/run

  # Rustdoc compiles the dependencies again, so it has a machine of its own.
  rustdoc:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: scripts/check_rustdoc.sh
