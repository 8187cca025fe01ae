# A tag vVERSION publishes the binaries, the Python wheels, an image for each, and the chart.
#
# It needs the repository variable REGISTRY: a host and a path, in lower case. It logs in with the secrets
# REGISTRY_USER and REGISTRY_PASSWORD, or else with the workflow's own token.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - id: version
        name: Check that the tag, the crates, the chart and the SDKs agree
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$1" "$2" || { echo "::error file=$2::expected the line $1"; exit 1; }; }
          expect "version = \"$version\"" Cargo.toml
          expect "version: $version" helm/everturn/Chart.yaml
          expect "appVersion: $version" helm/everturn/Chart.yaml
          expect "__version__ = \"$version\"" sdks/python/src/everturn/_version.py
          expect "  \"version\": \"$version\"," sdks/typescript/package.json
          expect "export const SDK = \"typescript/$version\";" sdks/typescript/src/worker/protocol.js
          echo "version=$version" >>"$GITHUB_OUTPUT"

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build the binaries
        run: |
          name=everturn-$VERSION-linux-$ARCHITECTURE
          docker build --file deploy/Dockerfile --target programs --output "$RUNNER_TEMP/$name" .
          cp LICENSE-* "$RUNNER_TEMP/$name"
          tar -C "$RUNNER_TEMP" -czf "$RUNNER_TEMP/$name.tar.gz" "$name"
      - name: Build the wheels, and see that they suffice for `everturn dev`
        run: |
          broker=$(grep -om1 'nats:[0-9.]*-alpine' deploy/compose.yaml)
          docker run --rm --entrypoint sh "$broker" -c 'cat "$(command -v nats-server)"' >"$RUNNER_TEMP/nats-server"
          chmod +x "$RUNNER_TEMP/nats-server"
          scripts/build_wheels.py "$RUNNER_TEMP/everturn-$VERSION-linux-$ARCHITECTURE/everturn" "$RUNNER_TEMP" \
            --nats-server "$RUNNER_TEMP/nats-server"
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$RUNNER_TEMP"/*.whl
          "$RUNNER_TEMP/venv/bin/everturn" dev --data-dir "$RUNNER_TEMP/dev" >/dev/null &
          timeout 60 sh -c "until test -e '$RUNNER_TEMP/dev/url'; do sleep 1; done"
          "$RUNNER_TEMP/venv/bin/python" -c 'import everturn; everturn.Client().ask("release", "Hello")'
          kill $!
          # The SDK's wheel is the same on each architecture, so only one job uploads it.
          [[ $ARCHITECTURE == amd64 ]] || rm "$RUNNER_TEMP"/*-any.whl
      - name: Build the images, and see that each starts
        run: |
          for program in "$RUNNER_TEMP/everturn-$VERSION-linux-$ARCHITECTURE"/everturn*; do
            name=$(basename "$program")
            image=$REGISTRY/$name:$VERSION-$ARCHITECTURE
            docker build --file deploy/Dockerfile --build-arg "PROGRAM=$name" --tag "$image" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" .
            docker run --rm --read-only "$image" --help >/dev/null
            echo "$image" >>"$RUNNER_TEMP/images"
          done
      - name: Push the images
        env: &login
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          xargs -n 1 docker push <"$RUNNER_TEMP/images"
      - uses: actions/upload-artifact@v4
        with:
          name: binaries-${{ matrix.architecture }}
          path: |
            ${{ runner.temp }}/*.tar.gz
            ${{ runner.temp }}/*.whl
          if-no-files-found: error

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {pattern: binaries-*, path: dist, merge-multiple: true}
      - name: Log in
        env: *login
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
      - name: Join each image's architectures under one tag
        run: |
          for name in $(tar -tzf "dist/everturn-$VERSION-linux-amd64.tar.gz" | cut -d/ -f2 | grep '^everturn'); do
            image=$REGISTRY/$name:$VERSION
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Publish the chart, pointing at those images
        run: |
          sed -i "s|^  registry: \"\"|  registry: \"$REGISTRY\"|" helm/everturn/values.yaml
          grep -qF "$REGISTRY" helm/everturn/values.yaml
          helm lint --strict helm/everturn
          helm package helm/everturn --destination dist
          helm push "dist/everturn-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum everturn* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
