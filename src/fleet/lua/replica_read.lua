-- Reads a replica, or else gives the caller the ticket to build it.
local replica = KEYS[1]
local ticket, ticket_ms, largest, anew = unpack(ARGV)

if anew == '1' then
  redis.call('UNLINK', replica)
end
local kind, version, fresh_until, expires = unpack(redis.call('HMGET', replica, 'kind', 'version', 'fresh', 'expires'))
if kind == 'entry' then
  local time, size = now(), redis.call('HSTRLEN', replica, 'value')
  local value = size <= tonumber(largest) and redis.call('HGET', replica, 'value') or ''
  return {kind, version, fresh_until - time, expires - time, size, value}
elseif kind == 'varies' then
  return {kind, redis.call('HGET', replica, 'value')}
elseif kind then
  return {'building'}
end
redis.call('HSET', replica, 'kind', 'ticket', 'ticket', ticket, 'since', digits(now()))
redis.call('PEXPIRE', replica, ticket_ms)
return {'ticket'}
