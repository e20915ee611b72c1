// The suite's own server. It would listen on every address, so it is held to loopback.
import http from 'node:http'

const listen = http.Server.prototype.listen
http.Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), '127.0.0.1')
}
await import('http-cache-tests/server/server.mjs')
