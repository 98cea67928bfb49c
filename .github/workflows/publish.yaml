name: Publish
on:
  push: { tags: ["v*"] }
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yaml
  publish:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
      # npm signs each package's provenance with it.
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24, registry-url: "https://registry.npmjs.org" }
      - uses: azure/setup-helm@v4
      - name: Check that the tag is the version of all four
        run: |
          for version in "$(jq -r .version package.json)" "$(jq -r .version client/package.json)" \
            "$(yq .version charts/lapse/Chart.yaml)" "$(yq .appVersion charts/lapse/Chart.yaml)"; do
            test "v$version" = "$GITHUB_REF_NAME"
          done
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
          echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Sign in to the registry
        env: { TOKEN: "${{ github.token }}" }
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Publish the image
        run: make image REPOSITORY="$REPOSITORY"
      - name: Publish the chart, pinned to that image
        run: |
          pinned=$(docker inspect --format '{{index .RepoDigests 0}}' "$REPOSITORY:$VERSION")
          DIGEST=${pinned#*@} yq --inplace '.image.repository = env(REPOSITORY) | .image.digest = env(DIGEST)' charts/lapse/values.yaml
          helm package charts/lapse --destination "$RUNNER_TEMP"
          helm push "$RUNNER_TEMP/lapse-$VERSION.tgz" "oci://$REPOSITORY/charts"
      - name: Publish the packages
        env: { NODE_AUTH_TOKEN: "${{ secrets.NPM_TOKEN }}" }
        run: |
          npm ci --ignore-scripts
          for folder in . client; do
            (cd "$folder" && npm pkg set "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" && npm publish --provenance --access public)
          done
