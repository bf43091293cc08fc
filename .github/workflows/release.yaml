# A tag such as v0.2.0 becomes a release with the wheel, the image and the chart. Run by hand, this only builds them.
# To push the image too, set the variables IMAGE_REPOSITORY and REGISTRY_USER and the secret REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make dist
      - name: Check that the tag is the package's version
        if: github.ref_type == 'tag'
        run: test -e "dist/nodelife-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - name: Build the image
        run: |
          docker build --tag nodelife .
          docker run --rm nodelife --version
          docker save nodelife | gzip > dist/nodelife-image.tar.gz
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - name: Push the image
        if: vars.IMAGE_REPOSITORY != ''
        env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker load --input dist/nodelife-image.tar.gz
          docker login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<< "$REGISTRY_PASSWORD"
          docker tag nodelife "$REPOSITORY:${GITHUB_REF_NAME#v}"
          docker push "$REPOSITORY:${GITHUB_REF_NAME#v}"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "CHANGELOG.md has what is new, and the upgrade steps."
