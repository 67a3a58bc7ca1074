#!/usr/bin/env bash
# Usage: extract_snippets.sh DOCUMENT FOLDER
#
# Writes each Kotlin block of a Markdown document as the program snippets.lineN.MainKt.
set -euo pipefail

rm -rf "$2"
mkdir -p "$2"
awk -v folder="$2" '
  /^```kotlin$/ { file = folder "/Line" NR ".kt"; body = ""
                  print "@file:JvmName(\"MainKt\")\npackage snippets.line" NR >file; next }
  !file         { next }
  /^```$/       { print "fun main() {\n" body "}" >file; close(file); file = ""; next }
  /^import /    { print >file; next }
                { body = body $0 "\n" }
' "$1"
