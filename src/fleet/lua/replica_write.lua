-- Fills a replica whose ticket still stands. Times count from the ticket, which is older than the value.
local replica = KEYS[1]
local ticket, kind, value, fresh_ms, keep_ms, life_ms = unpack(ARGV)

local holder, since = unpack(redis.call('HMGET', replica, 'ticket', 'since'))
if holder ~= ticket then
  return 0
end
redis.call('HSET', replica, 'kind', kind, 'value', value, 'version', value:sub(2, 9),
  'fresh', digits(since + fresh_ms), 'expires', digits(since + keep_ms))
redis.call('PEXPIRE', replica, digits(since + life_ms - now()))
return 1
