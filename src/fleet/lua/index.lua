-- Lists an entry under its tags, and forgets a few that have expired: more than it adds.
local entries, summaries = KEYS[1], KEYS[2]
local id, keep_ms, summary = unpack(ARGV)

local time = now()
redis.call('HSET', summaries, id, summary)
redis.call('ZADD', entries, digits(time + keep_ms), id)
extend(summaries, keep_ms)
extend(entries, keep_ms)
local expired = redis.call('ZRANGEBYSCORE', entries, '-inf', digits(time), 'LIMIT', 0, 32)
if #expired > 0 then
  redis.call('ZREM', entries, unpack(expired))
  redis.call('HDEL', summaries, unpack(expired))
end
for i = 3, #KEYS do
  keep(KEYS[i], id, keep_ms, time)
end
return 1
