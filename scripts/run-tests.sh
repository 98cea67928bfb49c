#!/usr/bin/env bash
# Runs the named suites one after another, and ends with their counts. A suite that fails outside a test counts as one failure.
# Usage: run-tests.sh [lint] PROJECT[,PROJECT]...
set -uo pipefail
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
passed=0 failed=0

for suite in "$@"; do
  if [[ $suite == lint ]]; then
    make --silent lint || failed=$((failed + 1))
    continue
  fi
  IFS=, read -ra projects <<<"$suite"
  npx vitest run "${projects[@]/#/--project=}" --reporter=default --reporter=json --outputFile.json="$reports/$suite.json"
  code=$?
  read -r suite_passed suite_failed < <(
    node -p "const r = require('$reports/$suite.json'); r.numPassedTests + ' ' + (r.numTotalTests - r.numPassedTests)" || echo 0 0
  )
  ((code != 0 && suite_failed == 0)) && suite_failed=1
  passed=$((passed + suite_passed)) failed=$((failed + suite_failed))
done

# So that the end of the log says what failed.
for report in "$reports"/*.json; do
  node -e 'for (const file of require(process.argv[1]).testResults) {
    const failed = file.assertionResults.filter(({ status }) => status !== "passed");
    if (file.status === "failed" && failed.length === 0) console.log(`FAILED ${file.name}: ${file.message}`);
    for (const { fullName, failureMessages } of failed) console.log(`FAILED ${fullName}: ${failureMessages[0]?.slice(0, 300)}`);
  }' "$report"
done
echo "$passed passed, $failed failed"
((failed == 0))
