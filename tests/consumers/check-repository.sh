#!/usr/bin/env bash
# Checks that each project java/NAME is complete in the Maven repository DIRECTORY, at VERSION.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

(($# == 2)) || fail "usage: $0 DIRECTORY VERSION"
readonly repository=$1 version=$2 jar=${JAVA_HOME:+$JAVA_HOME/bin/}jar

expect_entry() {
    local entries
    entries=$("$jar" --list --file "$1")
    grep -Eq "$2" <<<"$entries" || fail "$1 has no entry like $2"
}

for build in java/*/build.gradle; do
    name=$(basename "$(dirname "$build")")
    artifact=lazyfree-$name module=io.lazyfree.$name
    if [[ $name == core ]]; then
        artifact=lazyfree module=io.lazyfree
    fi
    base=$repository/io/lazyfree/$artifact/$version/$artifact-$version

    # The tools are also shipped as a jar that holds their libraries.
    if [[ $name != tools ]]; then
        cmp "$base.jar" "build/dist/$artifact.jar" || fail "$base.jar is not the jar that was tested"
    fi
    for element in name description license; do
        grep -q "<$element>" "$base.pom" || fail "$base.pom has no $element"
    done
    if [[ $name == core || $name == systemds || $name == agent ]]; then
        ! grep -q '<dependency>' "$base.pom" || fail "$base.pom must have no dependency"
        expect_entry "$base.jar" '^io/lazyfree/native/.*lazyfree\.(so|dylib)$'
    fi
    if [[ $name == pytorch || $name == onnxruntime || $name == agent ]]; then
        expect_entry "$base.jar" "^io/lazyfree/$name/internal/native/.*\.(so|dylib)$"
    fi
    for file in "$base"{,-sources,-javadoc}.jar; do
        expect_entry "$file" '^META-INF/LICENSE$'
    done
    expect_entry "$base-sources.jar" '\.java$'
    expect_entry "$base-javadoc.jar" '^index\.html$'

    # A name derived from the file's would lack the prefix.
    description=$("$jar" --describe-module --file "$base.jar")
    grep -Eq "^${module}[@ ]" <<<"$description" || fail "$base.jar is not the module $module: $description"
    echo "ok: io.lazyfree:$artifact:$version is the module $module"
done
