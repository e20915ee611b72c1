-- Stores a segment in place of the oldest, and claims the next in the same step, so that no reader finds it unclaimed.
-- Returns 1 if a reader on another node has waited for this one.
local segments, claim, order, next_claim = unpack(KEYS)
local field, token, claim_ms, channel, signal, value, keep_ms, most = unpack(ARGV)

-- If the order has been evicted, nothing else would ever remove the segments that it listed.
if redis.call('HLEN', segments) > redis.call('ZCARD', order) then
  redis.call('UNLINK', segments)
end
redis.call('ZADD', order, digits(now()), field)
redis.call('HSET', segments, field, value)
for _ = most + 1, redis.call('ZCARD', order) do
  redis.call('HDEL', segments, redis.call('ZPOPMIN', order)[1])
end
extend(segments, keep_ms)
extend(order, keep_ms)
if next_claim then
  hold(next_claim, token, claim_ms)
end
return release(claim, channel, signal)
