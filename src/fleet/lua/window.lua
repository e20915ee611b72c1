-- Sliding windows over a sorted set of event times. ARGV[4..] are pairs of a maximum and a span.
-- Returns how long until all have room, or 0 if they have it now.
local events = KEYS[1]
local event, action, longest = ARGV[1], ARGV[2], tonumber(ARGV[3])

local time, wait = now(), 0
if action ~= 'add' and not redis.call('ZSCORE', events, event) then
  for i = 4, #ARGV, 2 do
    local oldest = redis.call('ZRANGE', events, -ARGV[i], -ARGV[i], 'WITHSCORES')[2]
    wait = math.max(wait, oldest and oldest + ARGV[i + 1] - time or 0)
  end
end
if wait == 0 and action ~= 'look' then
  redis.call('ZADD', events, 'NX', digits(time), event)
  redis.call('ZREMRANGEBYSCORE', events, '-inf', digits(time - longest))
  redis.call('PEXPIRE', events, longest)
end
return wait
