# A tag vX.Y.Z publishes the image for amd64 and arm64 and both charts, all signed, and a release that holds the charts,
# the CRDs, the binaries and an SBOM.
# Set the variable IMAGE_REPOSITORY to HOST/PATH. The secrets REGISTRY_USER and REGISTRY_PASSWORD log in to HOST;
# without them the workflow's own token does.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}
defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: check
        run: |
          version=${GITHUB_REF_NAME#v}
          [[ $IMAGE == */* ]] || { echo "::error::Set the variable IMAGE_REPOSITORY to HOST/PATH."; exit 1; }
          grep -qxF "version = \"$version\"" Cargo.toml || { echo "::error::Cargo.toml is not at $version."; exit 1; }
          echo "version=$version" >>"$GITHUB_OUTPUT"

  linux:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image, and take the binary from it
        run: |
          docker build --tag "$IMAGE:$VERSION-$ARCH" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" --label "org.opencontainers.image.version=$VERSION" .
          docker run --name built "$IMAGE:$VERSION-$ARCH" --version
          docker cp built:/joiner joiner
          config/archive joiner "joiner-$VERSION-linux-$ARCH.tar.gz"
      - name: Push
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE:$VERSION-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: archive-linux-${{ matrix.arch }}
          path: joiner-*.tar.gz

  macos:
    needs: check
    runs-on: macos-15
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The runner has too little memory for the AWS SDK, which only `joiner run` on AWS and its like need.
      - run: |
          cargo build --release --locked --no-default-features
          config/archive target/release/joiner "joiner-$VERSION-darwin-arm64-no-aws.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: archive-darwin-arm64
          path: joiner-*.tar.gz

  publish:
    needs: [check, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: archive-*
          merge-multiple: true
          path: dist
      - run: for set in deploy release; do e2e/tools "$set" >>"$GITHUB_PATH"; done
      - name: Package the charts and the SBOM
        run: |
          charts/package "$VERSION" "$IMAGE" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME" dist
          # A scan of the image would miss the crates.
          syft scan file:Cargo.lock --source-name joiner --source-version "$VERSION" \
            --output "spdx-json=dist/joiner-$VERSION.spdx.json"
          (cd dist && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .)
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          image=$IMAGE@$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$image"
          cosign attest --yes --type spdxjson --predicate "dist/joiner-$VERSION.spdx.json" "$image"
          charts/push "$VERSION" dist "$IMAGE/charts" | xargs -n1 cosign sign --yes
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
