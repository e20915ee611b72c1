-- Takes or renews one of the fleet's places at the origin, or else keeps the caller's turn in the line.
local holders, line, alive = unpack(KEYS)
local token, limit, hold_ms, background, holding = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]

local time = now()
if holding == '1' then
  -- A fetch that began while Redis was away counts from now on.
  keep(holders, token, hold_ms, time)
  return 1
end
redis.call('ZREMRANGEBYSCORE', holders, '-inf', digits(time))
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', alive, '-inf', digits(time))) do
  redis.call('ZREM', line, gone)
  redis.call('ZREM', alive, gone)
end

redis.call('ZADD', line, 'NX', digits(time + background * 1e13), token)
if redis.call('ZSCORE', holders, token) or redis.call('ZRANK', line, token) < limit - redis.call('ZCARD', holders) then
  redis.call('ZREM', line, token)
  redis.call('ZREM', alive, token)
  keep(holders, token, hold_ms, time)
  return 1
end
keep(alive, token, 500, time)
extend(line, 500)
return 0
