#!/usr/bin/env bash
# Uses lazyfree as others would: from projects outside the checkout, through each way of getting it.
# Arguments choose among the checks below; without any, all run.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

readonly CHECKS=(repository gradle gradle_git maven scala rust crate java_snippets)

chosen=("$@")
(($#)) || chosen=("${CHECKS[@]}")
for check in "${chosen[@]}"; do
    [[ " ${CHECKS[*]} " == *" $check "* ]] || fail "no check is named $check; they are ${CHECKS[*]}"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R tests/consumers/. "$scratch"
version=$(sed -n 's/^version=//p' gradle.properties)
coordinates=("lazyfreeRepository=file://$scratch/repository" "lazyfreeVersion=$version")

publish() {
    [[ ! -d $scratch/repository ]] || return 0
    rm -rf build/repository
    run_gradle --quiet dist publish
    cp -R build/repository "$scratch/repository"
}

# Skips WHAT, and is false, outside a clone.
has_git_for() {
    git ls-files --error-unmatch dev >/dev/null 2>&1 && return
    skip "$1" "it needs git and a clone"
    return 1
}

# Commits the working tree, as it is now, to a repository of its own.
snapshot() {
    [[ ! -d $scratch/lazyfree ]] || return 0
    git init --quiet --initial-branch=main "$scratch/lazyfree"
    git ls-files --cached --others --exclude-standard | sort -u | comm -23 - <(git ls-files --deleted | sort -u) |
        tar -cf - -T - | tar -xf - -C "$scratch/lazyfree"
    git -C "$scratch/lazyfree" add --all
    git -C "$scratch/lazyfree" -c user.name=test -c user.email=test@example.invalid -c commit.gpgSign=false \
        commit --quiet --no-verify --message Snapshot
}

# Writes the documents' snippets in LANGUAGE to DIRECTORY, and prints their paths.
extract_snippets() {
    local documents=(README.md docs/{install,pool,serving,tasks,out-of-memory,options}.md rust/lazyfree/README.md)
    mkdir -p "$2"
    awk -v "language=$1" -v "directory=$2" -f tests/consumers/snippets.awk "${documents[@]}"
}

run_with_gradle() {
    local project=$scratch/$1
    shift
    # The same JVM options let the checkout's daemon serve this build too.
    grep '^org.gradle.jvmargs=' gradle.properties >"$project/gradle.properties"
    run_gradle --quiet --project-dir "$project" "$@" run
}

check_repository() {
    publish
    tests/consumers/check-repository.sh "$scratch/repository" "$version"
}

check_gradle() {
    publish
    run_with_gradle gradle "${coordinates[@]/#/-P}"
}

check_gradle_git() {
    has_git_for "the Gradle source dependency" || return 0
    snapshot
    # Cargo rebuilds lazyfree from the clone, but can keep the macros and build scripts that the checkout built.
    local built=${CARGO_TARGET_DIR:-target}/portable/release
    mkdir -p "$scratch/target"
    [[ ! -d $built ]] || cp -Rp "$built" "$scratch/target"
    (
        # This is about the way to the library. The other checks run an optimised one.
        export CARGO_PROFILE_RELEASE_{OPT_LEVEL=0,LTO=off,CODEGEN_UNITS=16}
        CARGO_TARGET_DIR=$scratch/target run_with_gradle gradle-git "-PlazyfreeGit=file://$scratch/lazyfree"
    )
}

check_maven() {
    if ! use_maven; then
        skip "the Maven consumer" "Maven was not found, nor could conda fetch it"
        return
    fi
    publish
    # Maven never looks again at a release that it has, so it gets a local repository without this one.
    local cache=$TOOLS/maven-repository
    rm -rf "$cache/io/lazyfree"
    mvn --quiet --batch-mode --file "$scratch/maven/pom.xml" "-Dmaven.repo.local=$cache" \
        "${coordinates[@]/#/-D}" compile exec:java
}

check_scala() {
    publish
    mkdir -p "$scratch/scala/src/main"
    cp -R examples/src/main/scala "$scratch/scala/src/main"
    extract_snippets scala "$scratch/scala/src/main/scala" | sed 's|.*/|compiling |'
    run_with_gradle scala "${coordinates[@]/#/-P}"
}

check_rust() {
    has_git_for "the Rust git dependency" || return 0
    snapshot
    extract_snippets rust "$scratch/rust/examples" | sed 's|.*/|compiling |'
    # The lock file keeps the third-party crates at the versions that the other tests use.
    cp Cargo.lock "$scratch/rust"
    (
        cd "$scratch/rust"
        export CARGO_TARGET_DIR=$scratch/target
        grep -v '^lazyfree = ' "$ROOT/tests/consumers/rust/Cargo.toml" >Cargo.toml
        cargo add --quiet lazyfree --git "file://$scratch/lazyfree"
        cargo build --quiet --bins --examples
        cargo run --quiet
    )
}

check_crate() {
    has_git_for "cargo package" || return 0
    snapshot
    cargo package --quiet --locked --manifest-path "$scratch/lazyfree/rust/lazyfree/Cargo.toml" \
        --target-dir "$scratch/target"
    local files file
    files=$(tar -tzf "$scratch/target/package/lazyfree-$version.crate")
    for file in LICENSE README.md; do
        grep -qx "lazyfree-$version/$file" <<<"$files" || fail "the crate has no $file"
    done
    echo "ok: lazyfree-$version.crate builds"
}

check_java_snippets() {
    local sources
    sources=$(extract_snippets java "$scratch/snippets")
    [[ $sources == */snippets/docs_pool_md_* ]] || fail "docs/pool.md has no java snippet"
    publish
    "${JAVA_HOME:+$JAVA_HOME/bin/}javac" --release 17 -encoding UTF-8 -Xlint:all,-try -Werror -d "$scratch/snippets" \
        -cp "$scratch/repository/io/lazyfree/lazyfree/$version/lazyfree-$version.jar" "$scratch"/snippets/*.java
    echo "ok: $(grep -c . <<<"$sources") compiled"
}

for check in "${chosen[@]}"; do
    echo "consumers: $check"
    "check_$check"
done
