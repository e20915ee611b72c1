// Runs the suite against the cache at the URL given, and prints its required and optimal tests as JSON.
import fetch from 'node-fetch'
import { getResults, runTests } from 'http-cache-tests/client/runner.mjs'
import general from 'http-cache-tests/tests/index.mjs'
import surrogate from 'http-cache-tests/tests/surrogate-control.mjs'

const groups = [...general, surrogate]
await runTests(groups, fetch, false, process.argv[2])

const results = getResults()
const tests = new Map(groups.flatMap(group => group.tests).map(test => [test.id, test]))

// As on the suite's own result pages, a test passes only if those that it depends on pass too.
function failure (id) {
  if (results[id] !== true) return String(results[id])
  const failed = tests.get(id).depends_on?.find(failure)
  return failed ? `it depends on ${failed}` : null
}

const scored = [...tests.values()].filter(test => !test.browser_only && test.kind !== 'check')
console.log(JSON.stringify(scored.map(({ id, kind = 'required' }) => ({ id, kind, failure: failure(id) }))))
