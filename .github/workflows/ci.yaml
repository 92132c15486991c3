name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - name: Install Rust
      run: |
        rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
        rustup default 1.95
    - name: Run every check
      run: sudo env "HOME=$HOME" "PATH=$PATH" .ci/run

  # Set the repository's variable REGISTRY to the host of GitHub's container registry. The tag v1.2.3
  # then publishes the image <owner>/berth:1.2.3 and the chart <owner>/charts/berth there.
  publish:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Name the release
      run: |
        : "${REGISTRY:?set this variable in the settings of the repository}"
        version=${GITHUB_REF_NAME#v}
        crate=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
        for declared in "$crate" $(yq '.version, .appVersion' charts/berth/Chart.yaml); do
          if [[ $declared != "$version" ]]; then
            echo "::error::The tag says $version, but Cargo.toml or Chart.yaml says $declared."
            exit 1
          fi
        done
        echo "VERSION=$version" >>"$GITHUB_ENV"
        # Registries take only lower case.
        echo "PREFIX=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
    - name: Log in
      env:
        TOKEN: ${{ github.token }}
      run: |
        docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
    - name: Publish the image
      run: |
        make image ENGINE=docker IMAGE="$PREFIX/berth:$VERSION" ARGS="\
          --label org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY \
          --label org.opencontainers.image.revision=$GITHUB_SHA"
        docker push "$PREFIX/berth:$VERSION"
    - name: Publish the chart, with that image as its default
      run: |
        yq --inplace '.image.repository = strenv(PREFIX) + "/berth"' charts/berth/values.yaml
        helm package charts/berth
        helm push "berth-$VERSION.tgz" "oci://$PREFIX/charts"
