name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  # Whatever can fail is built before anything is published.
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the package's version
        id: names
        run: |
          version=$(python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml says $version."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
          # An image's name has no capitals.
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"
      - name: Build the wheel
        run: python -m pip wheel --no-deps --wheel-dir dist .
      - name: Build the chart, with the published image as its default
        env:
          IMAGE: ${{ steps.names.outputs.image }}
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|" charts/workerpool/values.yaml
          helm package charts/workerpool --destination dist
          helm template workerpool dist/workerpool-*.tgz --kube-version 1.30.0 > /dev/null
      - name: Take the release's notes from the changelog
        env:
          VERSION: ${{ steps.names.outputs.version }}
        run: awk -v version="$VERSION" '/^## / { wanted = ($2 == version); next } wanted' CHANGELOG.md > dist/notes.md
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: [check, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.package.outputs.version }}
      IMAGE: ${{ needs.package.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: docker/setup-qemu-action@v3
        with:
          platforms: arm64
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" --push \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
      - name: Push the chart
        run: helm push "dist/workerpool-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "$VERSION" --notes-file dist/notes.md \
            dist/*.whl dist/*.tgz crds/*.yaml
